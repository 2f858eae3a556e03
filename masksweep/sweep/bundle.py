"""What travels to a cluster: this package, and the user's files."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from masksweep.errors import MasksweepError

MAX_BYTES = 100 * 2**20  # what Ray's job server accepts


@contextmanager
def bundle(files: Mapping[Path, Path]) -> Iterator[Path]:
    """A folder with each file at the place given. Being a copy, it has no .gitignore to obey."""
    sizes = {file: file.stat().st_size for file in files.values()}
    if sum(sizes.values()) > MAX_BYTES - 2**20:
        raise MasksweepError(
            f"The study's files take {sum(sizes.values()) / 2**20:,.0f} MiB, and Ray ships at "
            f"most {MAX_BYTES // 2**20}. The largest is {max(sizes, key=sizes.__getitem__)}. Put "
            "them on the cluster's shared storage, and name them by absolute paths."
        )
    with tempfile.TemporaryDirectory(prefix="masksweep-") as scratch:
        package, compiled = Path(__file__).parents[1], shutil.ignore_patterns("__pycache__")
        shutil.copytree(package, Path(scratch, package.name), ignore=compiled)
        for place, file in files.items():
            Path(scratch, place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(scratch, place))
        yield Path(scratch)
