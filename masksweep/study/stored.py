"""A study as its run folder keeps it."""

import importlib.metadata
import json
import platform

from masksweep.core.errors import MasksweepError
from masksweep.store import format_1
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Study

LIBRARIES = (
    "masksweep torch torchvision transformers ray optuna numpy pandas pyarrow statsmodels"
).split()


def write_study(folder: RunFolder, study: Study) -> None:
    versions = {name: _version(name) for name in LIBRARIES}
    versions["python"] = platform.python_version()
    folder.write("versions.json", json.dumps(versions, indent=2).encode())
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


def _version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:  # a submitted job ships masksweep as files
        return None
