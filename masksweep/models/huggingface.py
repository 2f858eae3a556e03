"""Any Hugging Face encoder, decoder or vision model."""

import inspect
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_MAPPING,
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
)

from masksweep.core.errors import MasksweepError
from masksweep.models import add_ons, hub
from masksweep.models.batch import Batch
from masksweep.models.encoder import Blueprint, Items, Weights
from masksweep.models.images import encode_images, standardise
from masksweep.models.staged import Staged
from masksweep.models.text import TextReader


class HuggingFace(Staged):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        config = AutoConfig.for_model(**blueprint["config"])
        self.network = AutoModel.from_config(config, dtype=torch.float32, **_without_pooler(config))
        hub.fuse_activations(self.network).config.use_cache = False
        if "tokenizer" in blueprint:
            self.reader = TextReader(blueprint["tokenizer"], blueprint["token_limit"])

    @classmethod
    def source(cls, arguments: dict[str, Any], sample: Items) -> tuple[Blueprint, Weights]:
        name, pooling = arguments["pretrained"], arguments.get("pooling")
        revision = arguments.get("revision")
        base = add_ons.base_of(name, revision)
        config = hub.load(AutoConfig, *base)
        if config.is_encoder_decoder or type(config) not in MODEL_MAPPING:
            raise MasksweepError(
                f"{name!r} is not a plain encoder, decoder or vision model. Wrap the part that "
                "embeds an item in a function of your own, and name that under `python`."
            )
        network = add_ons.load_adapted(AutoModel, name, revision, **_without_pooler(config))
        is_text = isinstance(sample[0], str)
        if network.main_input_name != ("input_ids" if is_text else "pixel_values"):
            kind = "text" if is_text else "images"
            raise MasksweepError(f"{name!r} does not take {kind}. Set its `input`, or change it.")
        blueprint: Blueprint = {
            "config": hub.settings_of(network.config),
            "commit": hub.commit_of(*base),
        }
        if is_text:
            has_own = hub.file(name, "tokenizer_config.json", revision)
            reads_with = (name, revision) if has_own else base
            blueprint["tokenizer"] = hub.load_tokenizer(reads_with, sample)
            is_decoder = reads_left_to_right(network, blueprint["tokenizer"])
            pooling = pooling or add_ons.pooling_of(name, revision)
            if is_decoder and pooling == "first":
                raise MasksweepError(f"{name!r} reads left to right. Set pooling to last or mean.")
            pooling = pooling or ("last" if is_decoder else "first")
            if is_decoder and _is_built_causal(network):
                blueprint["shortcuts"] = {"causal": True}
            blueprint["token_limit"] = token_limit(network)
            if config.model_type == "bert" and pooling == "first" and not arguments.get("stages"):
                blueprint["family"] = "bert"  # it has a faster path
        else:
            processor = hub.load(AutoImageProcessor, *base)
            blueprint |= normalisation(processor)
            has_class_token = any(
                "cls_token" in weight or "class_embedding" in weight
                for weight in network.state_dict()
            )
            pooling = pooling or ("first" if has_class_token else "mean")
        return {**blueprint, "pooling": pooling}, network.state_dict(prefix="network.")

    @property
    def read_position(self) -> str | None:
        return self.blueprint["pooling"] if self.blueprint["pooling"] in ("first", "last") else None

    def encode(self, items: Items) -> Batch:
        if "tokenizer" not in self.blueprint:
            return encode_images(items)
        batch = self.reader.encode(items)
        return batch.with_beginnings() if self.shortcuts.get("causal") else batch

    def call(self, inputs: Tensor, attention_mask: Tensor | None) -> Tensor:
        if attention_mask is None:
            pixels = standardise(inputs, self.blueprint["mean"], self.blueprint["std"])
            size = getattr(self.network.config, "image_size", None)
            if size and pixels.shape[-1] != size:
                pixels = functional.interpolate(pixels, size, mode="bilinear", antialias=True)
            states = self.network(pixel_values=pixels).last_hidden_state
            states = states.flatten(2).mT if states.ndim == 4 else states
            attention_mask = torch.ones_like(states[..., 0], dtype=torch.bool)
        else:
            states = self.network(
                input_ids=inputs, attention_mask=attention_mask.long()
            ).last_hidden_state
        if self.blueprint["pooling"] == "first":
            return states[:, 0]
        if self.blueprint["pooling"] == "last":
            return states[
                torch.arange(len(states), device=states.device), attention_mask.sum(1) - 1
            ]
        if self.blueprint["pooling"] == "max":
            return states.where(attention_mask[..., None], -torch.inf).amax(1)
        return (states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)


@torch.no_grad()
def reads_left_to_right(network: Any, tokenizer: str) -> bool:
    """Whether the first token's state is the same whatever follows it."""
    known = Tokenizer.from_str(tokenizer).get_vocab_size(with_added_tokens=False)
    if (size := getattr(network.config, "vocab_size", known)) < known:
        raise MasksweepError(
            f"The tokenizer has {known:,} tokens, and the model {size:,}. Give the tokenizer that "
            "the model was trained with."
        )
    tokens = torch.randint(known // 2, known, (4, 12), generator=torch.Generator().manual_seed(0))
    tokens[:, 0] = tokens[0, 0]
    output = network.base_model(input_ids=tokens, attention_mask=torch.ones_like(tokens))
    first = output.last_hidden_state[:, 0].float()
    return bool((first - first[0]).norm() <= 1e-5 * first.norm())


def _is_built_causal(network: Any) -> bool:
    """Whether it will still read left to right once it has other weights."""
    return type(network.config) in MODEL_FOR_CAUSAL_LM_MAPPING and all(
        getattr(part, "is_causal", True) for part in network.modules()
    )


def normalisation(processor: Any) -> Blueprint:
    """The mean and deviation, for pixels from 0 to 1, that give the model its usual input."""
    scale = 255 * processor.rescale_factor if getattr(processor, "do_rescale", False) else 255
    if getattr(processor, "do_flip_channel_order", False) or getattr(
        processor, "rescale_offset", False
    ):
        raise MasksweepError(
            "This model's image processor is unusual. Wrap the two under `python`."
        )
    applies = getattr(processor, "do_normalize", False)
    pairs = zip(
        ("mean", "std"),
        (processor.image_mean, processor.image_std) if applies else (0, 1),
        strict=True,
    )
    return {name: (np.broadcast_to(value, 3) / round(scale, 9)).tolist() for name, value in pairs}


def _without_pooler(config: Any) -> dict[str, bool]:
    """A pooler is never used, and checkpoints often lack its weights."""
    takes_option = "add_pooling_layer" in inspect.signature(MODEL_MAPPING[type(config)]).parameters
    return {"add_pooling_layer": False} if takes_option else {}


def token_limit(network: Any) -> int | None:
    limit = getattr(network.config, "max_position_embeddings", None)
    places = getattr(getattr(network, "embeddings", None), "position_embeddings", None)
    skipped = getattr(places, "padding_idx", None)  # RoBERTa counts places from after this one
    if not isinstance(limit, int) or limit < 0:
        return None
    return limit if skipped is None else limit - skipped - 1
