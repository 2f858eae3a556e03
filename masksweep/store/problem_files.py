"""A problem set as one Parquet file: a row per item, four rows per problem, the odd one last."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from masksweep.datasets.problems import Problem
from masksweep.objectives.odd_one_out import ITEMS
from masksweep.store.run_folder import RunFolder
from masksweep.store.sealing import BLANK

_ROWS_AT_ONCE = 512


def write_problems(folder: RunFolder, problems: Iterable[Problem]) -> str:
    """Store the problems under a digest of their content, and return it."""
    problems = iter(problems)
    first = next(problems)
    is_text = isinstance(first.items[0], str)
    schema = pa.schema(
        {
            "item": pa.string() if is_text else pa.binary(),  # an image is left out when it recurs
            "item_number": pa.int32(),
            "follows_a": pa.bool_(),
            "follows_b": pa.bool_(),
        },
        metadata={} if is_text else {"image_size": str(len(first.items[0]))},
    )
    digest, numbers = hashlib.sha256(), dict[bytes, int]()

    def rows() -> Iterator[dict[str, object]]:
        for problem in itertools.chain([first], problems):
            for item, cell in zip(problem.items, problem.cells, strict=True):
                content = item.encode() if isinstance(item, str) else item.tobytes()
                key = hashlib.sha256(content).digest()
                digest.update(key)
                yield {
                    "item": content if is_text or key not in numbers else None,
                    "item_number": numbers.setdefault(key, len(numbers)),
                    "follows_a": cell.a,
                    "follows_b": cell.b,
                }

    buffer, remaining = pa.BufferOutputStream(), rows()
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(buffer, schema, **options) as writer:
        while group := list(itertools.islice(remaining, 16_384 if is_text else _ROWS_AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(group, schema))
        writer.add_key_value_metadata({"seal": BLANK})
    name = digest.hexdigest()[:16]
    folder.write_sealed(f"data/{name}.parquet", buffer.getvalue().to_pybytes())
    return name


class ProblemFile:
    def __init__(self, folder: RunFolder, digest: str) -> None:
        self._file = pq.ParquetFile(pa.BufferReader(folder.require(f"data/{digest}.parquet")))
        numbers = self._file.read(["item_number"]).column(0).to_numpy()
        self.index = numbers.astype(np.int64).reshape(-1, ITEMS)  # each problem's item numbers
        self.image_size = int((self._file.schema_arrow.metadata or {}).get(b"image_size", 0))

    def texts(self) -> list[str]:
        """Each distinct text, by item number."""
        return list(dict.fromkeys(self._file.read(["item"]).column(0).to_pylist()))

    def images(self) -> Iterator[np.ndarray]:
        """Each distinct image, by item number, a few at a time."""
        for rows in self._file.iter_batches(_ROWS_AT_ONCE, columns=["item"], use_threads=False):
            pixels = b"".join(rows.column(0).drop_null().to_pylist())
            yield np.frombuffer(pixels, np.uint8).reshape(-1, self.image_size, self.image_size, 3)
