"""Pretrained models from Hugging Face. No code of theirs is ever run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils import cached_file, logging

from masksweep.core.errors import MasksweepError
from masksweep.models.encoder import Items
from masksweep.models.text import TextReader

_SPELT_OUT = {"NewGELUActivation", "FastGELUActivation", "BloomGelu"}


def load_model(kind: Any, name: str, dtype: Any = torch.float32, **options: Any) -> Any:
    with loading(name):
        network, report = kind.from_pretrained(
            name, dtype=dtype, trust_remote_code=False, output_loading_info=True, **options
        )
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise MasksweepError(
            f"The model {name!r} has no weights for {missing[0]} and {len(missing) - 1} more, "
            "which would start at random. Choose a complete checkpoint."
        )
    return network


def fuse_activations(network: Any) -> Any:
    """GPT-2 and its kin spell their activation out in eight steps, which torch has as one."""
    for name, part in list(network.named_modules()):
        if type(part).__name__ in _SPELT_OUT:
            network.set_submodule(name, torch.nn.GELU("tanh"))
    return network


def save(network: Any, blueprint: dict[str, Any], folder: Path) -> None:
    if not hasattr(network, "save_pretrained"):
        raise MasksweepError(
            "This is no Hugging Face model. Save its state_dict() with torch.save."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with loading(str(folder)):
        network.save_pretrained(folder)
    if "tokenizer" in blueprint:
        tokenizer = TextReader(blueprint["tokenizer"], None).tokenizer
        roles = {
            role: getattr(network.config, f"{role}_id", None)
            for role in ("bos_token", "eos_token", "pad_token")
        }
        # Naming any other token for a role would change how texts are cut.
        added = tokenizer.get_added_tokens_decoder()
        special: dict[str, Any] = {
            role: added[n].content for role, n in roles.items() if isinstance(n, int) and n in added
        }
        special.setdefault("pad_token", special.get("eos_token"))
        PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    else:
        size = getattr(network.config, "image_size", None)
        settings = {
            "image_mean": blueprint["mean"],
            "image_std": blueprint["std"],
            "do_resize": bool(size),
        }
        transformers.ViTImageProcessor(
            **settings, size={"height": size or 224, "width": size or 224}
        ).save_pretrained(folder)


def settings_of(config: Any) -> dict[str, Any]:
    """A configuration as JSON, without what depends on where and when it was loaded."""
    settings = json.loads(config.to_json_string(use_diff=False))
    return {k: v for k, v in settings.items() if k not in ("transformers_version", "_name_or_path")}


def load(kind: Any, name: str, revision: str | None = None) -> Any:
    """A configuration, a tokenizer or an image processor."""
    with loading(name):
        return kind.from_pretrained(name, revision=revision, trust_remote_code=False)


def load_tokenizer(source: tuple[str, str | None], sample: Items) -> str:
    """Its definition, once that is seen to read texts as the tokenizer itself does."""
    name, revision = source
    cure = "Save the model's tokenizer beside it, with tokenizer.save_pretrained(folder)."
    try:
        tokenizer = load(AutoTokenizer, name, revision)
    except MasksweepError as error:
        raise MasksweepError(f"{name!r} has no tokenizer that loads. {cure}\n{error}") from None
    # Without its files, transformers makes up a tokenizer that knows no word.
    if len(tokenizer.get_vocab().keys() - set(tokenizer.all_special_tokens)) <= 1:
        raise MasksweepError(f"{name!r} has no tokenizer. {cure}")
    definition = (
        tokenizer.backend_tokenizer.to_str() if hasattr(tokenizer, "backend_tokenizer") else None
    )
    texts = list(sample[:8])
    if (
        definition is None
        or TextReader(definition, None).tokens(texts) != tokenizer(texts, verbose=False).input_ids
    ):
        raise MasksweepError(
            f"The tokenizer of {name!r} needs Python code. Wrap it and the model in a module of "
            "your own, and name that under `python`."
        )
    return definition


def file(name: str, path: str, revision: str | None) -> Path | None:
    """A file of a folder or of a hub model, if it has one."""
    with loading(name):
        found = cached_file(
            name,
            path,
            revision=revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
    return Path(found) if found else None


def commit_of(name: str, revision: str | None) -> str | None:
    """The commit that a hub name stands for. Files are cached in a folder of that name."""
    config = None if Path(name).is_dir() else file(name, "config.json", revision)
    return config.parent.name if config else None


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
