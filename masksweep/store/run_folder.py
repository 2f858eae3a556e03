"""The layout of a run folder."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors

from masksweep.core.errors import MasksweepError, StoreError
from masksweep.store import format_1, sealing
from masksweep.store.folder import PARTIAL_SUFFIX, Folder
from masksweep.store.progress import Progress
from masksweep.store.records import Record
from masksweep.store.schemas import SCHEMAS

FORMAT_VERSION = 2
MARKER = "masksweep.json"


class RunFolder(Folder):
    @cached_property
    def seals(self) -> dict[str, str]:
        """The digests of the weights and masks that were last read or written, by id."""
        return {}

    def exists(self) -> bool:
        """False where one could be created. Anything else in the way is an error."""
        if (marker := self.read(MARKER)) is None:
            names = [n for n in self.list() if n != ".DS_Store" and not n.endswith(PARTIAL_SUFFIX)]
            if names:
                raise MasksweepError(
                    f"{self.location} is not a masksweep run folder, and holds other files, such "
                    f"as {names[0]!r}. Nothing was touched. Choose an empty or new folder."
                )
            return False
        try:
            version = json.loads(marker)["format"]
        except (ValueError, KeyError, TypeError):
            if self.read("study.json") and self.list("tables"):  # the marker alone is damaged
                return True
            raise MasksweepError(
                f"{self.address(MARKER)} was not written by masksweep. Choose another folder."
            ) from None
        if version not in range(1, FORMAT_VERSION + 1):
            raise MasksweepError(
                f"{self.location} has format {version}, and this masksweep reads formats up to "
                f"{FORMAT_VERSION}. Upgrade masksweep."
            )
        return True

    def create(self) -> None:
        """An older folder is only marked as newer, so that no older masksweep misreads it."""
        marker = json.dumps({"format": FORMAT_VERSION}).encode()
        if not self.exists() or self.read(MARKER) != marker:
            self.write(MARKER, marker)

    def write_sealed(self, name: str, content: bytes) -> None:
        """`content` holds a blank seal."""
        self.write(name, content := sealing.sealed(content))
        self._note(name, sealing.seal_of(content))

    def read_intact(self, name: str) -> bytes | None:
        """None where the file is absent or damaged, which comes to the same."""
        content = self.read(name)
        if not content or (seal := sealing.seal_of(content)) is None:
            return None
        self._note(name, seal)
        return content if seal or _parses(name, content) else None

    def require(self, name: str) -> bytes:
        if (content := self.read_intact(name)) is None:
            raise StoreError(
                f"{self.address(name)} is missing or damaged. Run the study again: that makes it "
                "anew, and keeps all that is intact."
            )
        return content

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        self.write_sealed(name, json.dumps(content | {"seal": sealing.BLANK}).encode())

    def read_json(self, name: str) -> dict[str, Any] | None:
        content = self.read_intact(name)
        return _unsealed(content) if content else None

    def _note(self, name: str, seal: str | None) -> None:
        if seal and name.startswith(("weights/", "masks/")):
            self.seals[Path(name).stem] = seal

    def write_progress(self, progress: Progress) -> None:
        self.write_json("progress.json", progress.model_dump())

    def read_progress(self) -> Progress:
        return Progress.model_validate_json(self.require("progress.json"))

    def write_record(self, key: str, record: Record) -> None:
        self.write_json(f"records/{key}.json", vars(record))

    def find_record(self, key: str) -> Record | None:
        content = self.read_json(f"records/{key}.json")
        return Record(**content) if content else None

    def read_record(self, key: str) -> Record:
        return Record(**_unsealed(self.require(f"records/{key}.json")))

    def read_records(self) -> dict[str, Record]:
        """A torn or damaged record is left out, so its trial runs again."""
        keys = [n.removesuffix(".json") for n in self.list("records") if n.endswith(".json")]
        with ThreadPoolExecutor(1 if self.is_local else 16) as pool:
            found = zip(keys, pool.map(self.find_record, keys), strict=True)
            return {key: record for key, record in found if record}

    def intact_files(self) -> set[str]:
        """The ids of the weights, masks and problem sets that can be read."""
        names = [f"{d}/{name}" for d in ("weights", "masks", "data") for name in self.list(d)]
        with ThreadPoolExecutor(2 if self.is_local else 8) as pool:
            found = zip(
                names, pool.map(lambda name: bool(self.read_intact(name)), names), strict=True
            )
            return {Path(name).stem for name, is_intact in found if is_intact}

    def write_checkpoint(self, id: str, content: bytes) -> None:
        self.write_sealed(f"checkpoints/{id}.safetensors", content)

    def read_checkpoint(self, id: str) -> bytes | None:
        return self.read_intact(f"checkpoints/{id}.safetensors")

    def remove_checkpoint(self, id: str) -> None:
        self.remove(f"checkpoints/{id}.safetensors")

    def write_table(self, name: str, table: pa.Table) -> None:
        buffer = pa.BufferOutputStream()
        with pq.ParquetWriter(buffer, SCHEMAS[name], compression="zstd") as writer:
            writer.write_table(table.cast(SCHEMAS[name]))
            writer.add_key_value_metadata({"seal": sealing.BLANK})
        self.write_sealed(f"tables/{name}.parquet", buffer.getvalue().to_pybytes())

    def read_table(self, name: str) -> pa.Table:
        file = f"tables/{name}.parquet"
        if name not in format_1.TABLES and self.read(file) is None:
            return SCHEMAS[name].empty_table()
        try:
            return (
                pq.ParquetFile(pa.BufferReader(self.require(file))).read().replace_schema_metadata()
            )
        except (pa.ArrowInvalid, OSError):
            raise StoreError(
                f"{self.address(file)} is damaged. Run the study again to rebuild its tables."
            ) from None

    def clear_leftovers(self) -> None:
        """Remove what a killed writer left half done. Only the lease's holder may call this."""
        for directory in ("tables", "records", "data", "weights", "masks", "checkpoints"):
            for name in self.list(directory):
                if name.endswith(PARTIAL_SUFFIX):
                    self.remove(f"{directory}/{name}")


def _unsealed(content: bytes) -> dict[str, Any]:
    return {key: value for key, value in json.loads(content).items() if key != "seal"}


def _parses(name: str, content: bytes) -> bool:
    """All that can be checked of a file with no seal."""
    try:
        if name.endswith(".json"):
            return isinstance(json.loads(content), dict)
        if name.endswith(".parquet"):
            pq.ParquetFile(pa.BufferReader(content)).scan_contents()
        else:
            safetensors.deserialize(content)
    except (ValueError, OSError, safetensors.SafetensorError):
        return False
    return True
