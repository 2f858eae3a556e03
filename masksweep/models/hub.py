"""Pretrained models from Hugging Face. No code of theirs is ever run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers.utils import logging

from masksweep.errors import MasksweepError


def load_model(kind: Any, name: str, **options: Any) -> Any:
    with _loading(name):
        network, report = kind.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **options
        )
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise MasksweepError(
            f"The model {name!r} has no weights for {missing[0]} and {len(missing) - 1} more, "
            "which would start at random. Choose a complete checkpoint."
        )
    return network


def load_tokenizer(kind: Any, name: str) -> Any:
    with _loading(name):
        return kind.from_pretrained(name, trust_remote_code=False)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list the checkpoint's unused heads
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub's client raises many unrelated kinds
        cause = str(error).strip().partition("\n")[0]
        raise MasksweepError(
            f"Cannot download the model {name!r}: {cause}\nCheck the name and the connection to "
            "huggingface.co, or choose a model that starts from scratch, such as bert_tiny."
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
