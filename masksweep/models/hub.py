"""Pretrained models from Hugging Face. No code of theirs is ever run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers.utils import logging

from masksweep.core.errors import MasksweepError


def load_model(kind: Any, name: str, **options: Any) -> Any:
    with loading(name):
        network, report = kind.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **options
        )
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise MasksweepError(
            f"The model {name!r} has no weights for {missing[0]} and {len(missing) - 1} more, "
            "which would start at random. Choose a complete checkpoint."
        )
    return network


def settings_of(config: Any) -> dict[str, Any]:
    """A configuration as JSON, without what depends on where and when it was loaded."""
    settings = json.loads(config.to_json_string(use_diff=False))
    return {k: v for k, v in settings.items() if k not in ("transformers_version", "_name_or_path")}


def load(kind: Any, name: str) -> Any:
    """A configuration, a tokenizer or an image processor."""
    with loading(name):
        return kind.from_pretrained(name, trust_remote_code=False)


@contextmanager
def loading(name: str) -> Iterator[None]:
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list the checkpoint's unused heads
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub's client raises many unrelated kinds
        cause = str(error).strip().partition("\n")[0]
        if "custom code" in str(error):
            raise MasksweepError(
                f"The model {name!r} comes with code of its own, which masksweep does not run. If "
                "you trust it, build it in a function and name that under `python`."
            ) from None
        verb = "load" if Path(name).is_dir() else "download"
        raise MasksweepError(
            f"Cannot {verb} the model {name!r}: {cause}\nCheck the name and the connection, or "
            "choose a model that starts from scratch, such as bert_tiny."
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
