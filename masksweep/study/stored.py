"""A study as its run folder keeps it."""

import json

from masksweep.core.errors import MasksweepError
from masksweep.core.machine import COMPUTING_LIBRARIES, versions
from masksweep.store import format_1
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Study

LIBRARIES = ("masksweep", *COMPUTING_LIBRARIES, "ray", "optuna", "pandas", "pyarrow", "statsmodels")


def write_study(folder: RunFolder, study: Study) -> None:
    folder.write("versions.json", json.dumps(versions(LIBRARIES), indent=2).encode())
    folder.write("study.json", study.model_dump_json(indent=2).encode())


def read_study(folder: RunFolder) -> Study:
    if not folder.exists():
        raise MasksweepError(
            f"There is no run folder at {folder.location}. Give the --out of a `masksweep run`."
        )
    if (content := folder.read("study.json")) is None:
        raise MasksweepError(
            f"No study has begun in {folder.location}. If one is starting, try again shortly."
        )
    return Study.model_validate(json.loads(content, object_hook=format_1.upgraded))
