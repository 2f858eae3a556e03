"""A study as its run folder keeps it."""

import json

from masksweep.core.errors import MasksweepError
from masksweep.core.machine import COMPUTING_LIBRARIES, versions
from masksweep.store import format_1
from masksweep.store.run_folder import MARKER, RunFolder
from masksweep.study.resolved import Study

LIBRARIES = ("masksweep", *COMPUTING_LIBRARIES, "ray", "optuna", "pandas", "pyarrow", "statsmodels")


def write_study(folder: RunFolder, study: Study, commits: dict[str, str] | None = None) -> None:
    """`commits` are those of the hub models, by their names in the study."""
    folder.write(
        "versions.json",
        json.dumps(
            versions(LIBRARIES) | {f"model {k}": v for k, v in (commits or {}).items()}, indent=2
        ).encode(),
    )
    folder.write("study.json", study.model_dump_json(indent=2).encode())


def read_study(folder: RunFolder) -> Study:
    for name in [] if folder.read(MARKER) else folder.list()[:100]:
        if folder.read(f"{name}/{MARKER}"):
            raise MasksweepError(
                f"{folder.location} is not a run folder. Did you mean {folder.address(name)}?"
            )
    if not folder.exists():
        raise MasksweepError(
            f"There is no run folder at {folder.location}. Give the --out of a `masksweep run`."
        )
    if folder.read("study.json") is None:
        raise MasksweepError(
            f"No study has begun in {folder.location}. If one is starting, try again shortly."
        )
    return Study.model_validate(
        json.loads(folder.require("study.json"), object_hook=format_1.upgraded)
    )
