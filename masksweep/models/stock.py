"""A Hugging Face model with its own head, to be studied as it stands."""

from typing import Any

import numpy as np
import torch
import transformers
from transformers.initialization import no_init_weights

from masksweep.core.errors import MasksweepError
from masksweep.datasets.own.pictures import Look, Picture, upright_rgb
from masksweep.models import add_ons, hub
from masksweep.models.encoder import Blueprint, Weights
from masksweep.models.gates import Gates
from masksweep.models.huggingface import normalisation, reads_left_to_right, token_limit

_SAMPLE = ["The cat sat on the mat.", "Is it 12 or 13?"]


def _kind(objective: str, input: str) -> Any:
    if objective == "next_token":
        return transformers.AutoModelForCausalLM
    if input == "text":
        return transformers.AutoModelForSequenceClassification
    return transformers.AutoModelForImageClassification


def fetch(arguments: dict[str, Any], objective: str, input: str) -> tuple[Any, Blueprint]:
    name = arguments["pretrained"]
    revision = arguments.get("revision")
    dtype = arguments.get("dtype", "float32")
    base = add_ons.base_of(name, revision)
    network = add_ons.load_adapted(
        _kind(objective, input),
        name,
        revision,
        dtype="auto" if dtype == "stored" else getattr(torch, dtype),
    )
    blueprint: Blueprint = {"objective": objective, "input": input, "commit": hub.commit_of(*base)}
    blueprint |= {
        "config": hub.settings_of(network.config),
        "dtype": str(network.dtype).removeprefix("torch."),
    }
    if objective == "classification" and network.config.num_labels < 2:
        raise MasksweepError(f"{name!r} gives one number, and not a label. Choose a classifier.")
    if input == "image":
        processor = hub.load(transformers.AutoImageProcessor, *base)
        shape = pixels_of(processor, np.zeros((48, 64, 3), np.uint8)).shape
        if pixels_of(processor, np.zeros((64, 48, 3), np.uint8)).shape != shape:
            raise MasksweepError(f"{name!r} takes images of many sizes, and one size is needed.")
        tokens = _tokens_at_gates(
            network, torch.zeros(1, *shape, dtype=network.dtype).permute(0, 3, 1, 2)
        )
        sizes = {"image_shape": list(shape), "image_tokens": tokens}
        return network, blueprint | normalisation(processor) | sizes
    _tokens_at_gates(network, torch.full((1, 2), 4))
    source = (name, revision) if hub.file(name, "tokenizer_config.json", revision) else base
    blueprint |= {
        "tokenizer": hub.load_tokenizer(source, _SAMPLE),
        "token_limit": token_limit(network.base_model),
    }
    if objective == "next_token":
        if not reads_left_to_right(network, blueprint["tokenizer"]):
            raise MasksweepError(
                f"{name!r} does not read left to right, so it predicts no next token. "
                "Choose a decoder."
            )
        tokenizer = hub.load(transformers.AutoTokenizer, *source)
        first = next(
            (t for t in (tokenizer.bos_token_id, tokenizer.eos_token_id) if t is not None), None
        )
        blueprint["opening"] = [first] if first is not None and arguments.get("bos", True) else []
    return network, blueprint


@torch.no_grad()
def _tokens_at_gates(network: Any, blank: torch.Tensor) -> int:
    """How many tokens an input has. A model that is not a plain transformer is refused here."""
    return Gates(network, "head_and_mlp").record(lambda: network.base_model(blank)).shape[1]


def weights_of(network: Any) -> Weights:
    """Tied weights come once."""
    distinct = {id(t): name for name, t in reversed(network.state_dict(keep_vars=True).items())}
    return {name: t for name, t in network.state_dict().items() if name in set(distinct.values())}


def rebuild(blueprint: Blueprint, weights: Weights) -> Any:
    config = transformers.AutoConfig.for_model(**blueprint["config"])
    kind = _kind(blueprint["objective"], blueprint["input"])
    with no_init_weights():
        network = kind.from_config(config, dtype=getattr(torch, blueprint["dtype"]))
    unknown = network.load_state_dict(weights, strict=False, assign=True).unexpected_keys
    network.tie_weights()
    if unknown or weights_of(network).keys() - weights.keys():
        raise MasksweepError(
            "The stored weights do not fit the model as the installed libraries build it. Install "
            "the versions that the run folder's versions.json names."
        )
    return hub.fuse_activations(network).eval().requires_grad_(False)


def picture_reader(arguments: dict[str, Any], pictures: list[Picture]) -> Any:
    """A function from a picture to its bytes, resized and cropped by the model's own processor."""
    base = add_ons.base_of(arguments["pretrained"], arguments.get("revision"))
    processor, look = hub.load(transformers.AutoImageProcessor, *base), Look.of(pictures)

    def read(picture: Picture) -> bytes:
        with picture.open() as image:
            return pixels_of(processor, upright_rgb(image, look)).tobytes()

    return read


def pixels_of(processor: Any, image: Any) -> np.ndarray:
    [pixels] = processor(
        image, do_rescale=False, do_normalize=False, return_tensors="pt"
    ).pixel_values
    return pixels.float().round().byte().permute(1, 2, 0).numpy()
