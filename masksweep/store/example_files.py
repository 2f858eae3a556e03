"""A behaviour's examples, as one model sees them, in one Parquet file."""

import hashlib

import pyarrow as pa
import pyarrow.parquet as pq

from masksweep.datasets.behaviours.examples import Example
from masksweep.store.run_folder import RunFolder
from masksweep.store.sealing import BLANK


def write_examples(folder: RunFolder, examples: list[Example]) -> str:
    """Store them under a digest of their content, answers included, and return it."""
    digest, buffer = hashlib.sha256(), pa.BufferOutputStream()
    for example in examples:
        digest.update(repr(example).encode())
    table = pa.Table.from_pylist(list(map(vars, examples)))
    with pq.ParquetWriter(buffer, table.schema, compression="zstd") as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"seal": BLANK})
    name = digest.hexdigest()[:16]
    folder.write_sealed(f"data/{name}.parquet", buffer.getvalue().to_pybytes())
    return name


def read_examples(folder: RunFolder, digest: str) -> list[Example]:
    file = pq.ParquetFile(pa.BufferReader(folder.require(f"data/{digest}.parquet")))
    return [Example(**row) for row in file.read().to_pylist()]
