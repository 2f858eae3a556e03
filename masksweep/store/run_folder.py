"""The layout of a run folder."""

import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq

from masksweep.core.errors import MasksweepError, StoreError
from masksweep.store import format_1
from masksweep.store.folder import PARTIAL_SUFFIX, Folder
from masksweep.store.progress import Progress
from masksweep.store.records import Record
from masksweep.store.schemas import SCHEMAS

FORMAT_VERSION = 2
MARKER = "masksweep.json"


class RunFolder(Folder):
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

    def require(self, name: str) -> bytes:
        if (content := self.read(name)) is None:
            raise StoreError(
                f"{self.address(name)} is missing. Restore it, or run the study in a new folder."
            )
        return content

    def write_progress(self, progress: Progress) -> None:
        self.write("progress.json", progress.model_dump_json(indent=2).encode())

    def read_progress(self) -> Progress:
        return Progress.model_validate_json(self.require("progress.json"))

    def write_record(self, key: str, record: Record) -> None:
        self.write(f"records/{key}.json", record.to_bytes())

    def read_record(self, key: str) -> Record:
        name = f"records/{key}.json"
        try:
            return Record.from_bytes(self.require(name))
        except ValueError:
            raise StoreError(
                f"{self.address(name)} is damaged. Restore it, or run the study in a new folder."
            ) from None

    def read_records(self) -> dict[str, Record]:
        keys = [n.removesuffix(".json") for n in self.list("records") if n.endswith(".json")]
        keys = [key for key in keys if not key.startswith(".")]
        with ThreadPoolExecutor(1 if self.is_local else 16) as pool:
            return dict(zip(keys, pool.map(self.read_record, keys), strict=True))

    def write_checkpoint(self, id: str, content: bytes) -> None:
        self.write(f"checkpoints/{id}.safetensors", content)

    def read_checkpoint(self, id: str) -> bytes | None:
        return self.read(f"checkpoints/{id}.safetensors")

    def remove_checkpoint(self, id: str) -> None:
        self.remove(f"checkpoints/{id}.safetensors")

    def write_table(self, name: str, table: pa.Table) -> None:
        buffer = pa.BufferOutputStream()
        pq.write_table(table.cast(SCHEMAS[name]), buffer, compression="zstd")
        self.write(f"tables/{name}.parquet", buffer.getvalue().to_pybytes())

    def read_table(self, name: str) -> pa.Table:
        file = f"tables/{name}.parquet"
        if name not in format_1.TABLES and self.read(file) is None:
            return SCHEMAS[name].empty_table()
        try:
            return pq.ParquetFile(pa.BufferReader(self.require(file))).read()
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
