"""What a Hugging Face model can have beside its weights: an adapter, and a way of pooling."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from masksweep.core.errors import MasksweepError
from masksweep.masks.matrices import is_transposed
from masksweep.models import hub

_POOLINGS = {"cls": "first", "cls_token": "first", "mean": "mean", "mean_tokens": "mean"}
_POOLINGS |= {"max": "max", "max_tokens": "max", "lasttoken": "last"}
_MERGE = "Merge it with peft's merge_and_unload(), and give the folder where you save the result."


def base_of(name: str, revision: str | None) -> tuple[str, str | None]:
    """The name and revision of the model with the configuration: itself, or an adapter's base."""
    adapter = _json(name, "adapter_config.json", revision)
    if not adapter or hub.file(name, "config.json", revision):
        return name, revision
    return adapter["base_model_name_or_path"], adapter.get("revision")


def load_adapted(kind: Any, name: str, revision: str | None, **options: Any) -> Any:
    """The model, with any LoRA adapter merged into its weights."""
    if not (adapter := _json(name, "adapter_config.json", revision)):
        return hub.load_model(kind, name, revision=revision, **options)
    base, base_revision = base_of(name, revision)
    if base == name and not Path(name).is_dir():
        raise MasksweepError(f"{name!r} has both weights and an adapter. {_MERGE}")
    with tempfile.TemporaryDirectory() as bare:
        if base == name:  # where peft is installed, transformers would attach the adapter itself
            base = bare
            for own in Path(name).resolve().iterdir():
                if not own.name.startswith("adapter_"):
                    Path(bare, own.name).symlink_to(own)
        network = hub.load_model(kind, base, revision=base_revision, **options)
    file = hub.file(name, "adapter_model.safetensors", revision)
    unusual = (
        "use_dora",
        "rank_pattern",
        "alpha_pattern",
        "layer_replication",
        "alora_invocation_tokens",
    )
    is_plain = adapter.get("peft_type") == "LORA" and not any(map(adapter.get, unusual))
    # Other initialisations, such as PiSSA, change the base model's weights too.
    if not (
        file and is_plain and adapter.get("init_lora_weights", True) in (True, False, "gaussian")
    ):
        raise MasksweepError(f"The adapter of {name!r} is not plain LoRA in safetensors. {_MERGE}")
    _merge(network, safetensors.torch.load_file(file), adapter, name)
    return network


@torch.no_grad()
def _merge(
    network: Any, weights: dict[str, torch.Tensor], adapter: dict[str, Any], name: str
) -> None:
    layers, rank = dict(network.named_modules()), adapter["r"]
    scale = adapter["lora_alpha"] / (math.sqrt(rank) if adapter.get("use_rslora") else rank)
    parts, merged = {path.partition(".")[0] for path in layers}, 0
    for key, weight in weights.items():
        path = key.removeprefix("base_model.model.")
        if path.partition(".")[0] not in parts:
            path = path.removeprefix(f"{network.base_model_prefix}.")
        layer = layers.get(path.rpartition(".lora_")[0] or "-")
        if layer is not None and path.endswith(".lora_A.weight") and weight.ndim == 2:
            change = scale * weights[key.replace("lora_A", "lora_B")].float() @ weight.float()
            layer.weight += change.T if is_transposed(layer) else change
            merged += 1
        elif path in network.state_dict():  # a module that was trained whole
            network.state_dict()[path].copy_(weight)
        elif path.partition(".")[0] in parts and not (
            layer is not None and path.endswith(".lora_B.weight")
        ):
            raise MasksweepError(
                f"The adapter of {name!r} has {key}, which fits no layer. {_MERGE}"
            )
    if not merged:
        raise MasksweepError(f"The adapter of {name!r} fits none of the model's layers. {_MERGE}")


def pooling_of(name: str, revision: str | None) -> str | None:
    """How a sentence-transformers model turns its tokens' states into an embedding."""
    found = None
    for module in _json(name, "modules.json", revision) or ():
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            settings = _json(name, f"{module['path']}/config.json", revision) or {}
            modes = [
                k.removeprefix("pooling_mode_")
                for k, v in settings.items()
                if v is True and k.startswith("pooling_mode_")
            ]
            given = settings.get("pooling_mode", modes)
            kind = given if isinstance(given, str) else " and ".join(given) or kind
            found = _POOLINGS.get(kind)
        if kind not in ("Transformer", "Normalize", *_POOLINGS):  # cosines ignore the length
            raise MasksweepError(
                f"The embedding of {name!r} goes through {kind!r}, which masksweep lacks. Give "
                "`pooling` to study the transformer alone, or wrap the whole model under `python`."
            )
    return found


def _json(name: str, path: str, revision: str | None) -> Any:
    file = hub.file(name, path, revision)
    return json.loads(file.read_bytes()) if file else None
