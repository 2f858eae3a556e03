"""A study given from Python may hold NumPy values, DataFrames and loaded models.

Trials read files, so each becomes one. Ids follow from the content, and so a second call resumes.
"""

import functools
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from masksweep.core.errors import MasksweepError
from masksweep.datasets.own.pictures import ENDINGS


def as_written(value: Any, key: str | None = None) -> Any:
    """A copy that holds nothing but what a study file could."""
    if isinstance(value, pd.DataFrame):
        return _table_file(value)
    if _is_module(value):
        return (
            _checkpoint_file(value)
            if key == "checkpoint"
            else as_written({"name": "model", "huggingface": value})
        )
    if isinstance(value, Mapping):
        return {name: as_written(each, name) for name, each in _without_models(dict(value)).items()}
    if isinstance(value, np.ndarray | pd.Series | pd.Index) and value.ndim == 0:
        value = np.asarray(value)[()]
    if isinstance(value, list | tuple | range | np.ndarray | pd.Series | pd.Index):
        return [
            as_written(each, key)
            for each in (value.to_numpy() if isinstance(value, pd.Series | pd.Index) else value)
        ]
    if isinstance(value, np.floating):
        # 0.1, and not 0.10000000149.
        return float(f"{value:.12g}") if value.itemsize > 4 else float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


@functools.cache  # and so it lasts until the process ends
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="masksweep-")


def _new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=_scratch().name))


def _table_file(table: pd.DataFrame) -> str:
    def anchored(cell: Any) -> Any:
        is_image = isinstance(cell, str | Path) and str(cell).lower().endswith(ENDINGS)
        return str(Path(cell).resolve()) if is_image and os.path.isfile(cell) else cell  # noqa: PTH113

    file = _new_folder() / "DataFrame.parquet"
    try:
        table.rename(columns=str).map(anchored).to_parquet(file, index=False)
    except (pa.ArrowException, ValueError) as error:
        raise MasksweepError(
            f"Cannot read the DataFrame: {error}. Give each column one kind of value."
        ) from None
    return str(file)


def _checkpoint_file(module: Any) -> str:
    file = _new_folder() / "checkpoint.pt"
    sys.modules["torch"].save(module.state_dict(), file)
    return str(file)


def _without_models(keys: dict[str, Any]) -> dict[str, Any]:
    model: Any = keys.get("huggingface", keys.get("python"))
    if not _is_module(model):
        return keys
    if "python" in keys or not hasattr(model, "save_pretrained"):
        raise MasksweepError(
            "Workers must be able to build a module. Name a class or function in a file, as "
            "`python: my_model:Net`, and give the loaded module as `checkpoint`."
        )
    import transformers

    from masksweep.models import add_ons, hub

    is_text = model.main_input_name != "pixel_values"
    reader = keys.pop("tokenizer", None) or keys.pop("processor", None)
    if reader is None and not model.name_or_path:
        raise MasksweepError(
            f"Give the model's {'`tokenizer`' if is_text else '`processor`'} beside it."
        )
    reader = reader or hub.load(
        transformers.AutoTokenizer if is_text else transformers.AutoImageProcessor,
        model.name_or_path,
    )
    if is_text and model.name_or_path and model is model.base_model:
        with suppress(MasksweepError):  # where it came from may be gone
            pooling = add_ons.pooling_of(model.name_or_path, None)
            keys = ({"pooling": pooling} if pooling else {}) | keys
    folder = _new_folder()
    with hub.loading(str(folder)):
        model.save_pretrained(folder)
        reader.save_pretrained(folder)
    return keys | {"huggingface": str(folder)}
