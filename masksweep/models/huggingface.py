"""Any Hugging Face encoder, decoder or vision model."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import MODEL_MAPPING, AutoConfig, AutoImageProcessor, AutoModel, AutoTokenizer

from masksweep.core.errors import MasksweepError
from masksweep.models import hub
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
        if "tokenizer" in blueprint:
            self.reader = TextReader(blueprint["tokenizer"], blueprint["token_limit"])

    @classmethod
    def source(cls, arguments: dict[str, Any], sample: Items) -> tuple[Blueprint, Weights]:
        name, pooling = arguments["pretrained"], arguments.get("pooling")
        config = hub.load(AutoConfig, name)
        if config.is_encoder_decoder or type(config) not in MODEL_MAPPING:
            raise MasksweepError(
                f"{name!r} is not a plain encoder, decoder or vision model. Wrap the part that "
                "embeds an item in a function of your own, and name that under `python`."
            )
        network = hub.load_model(AutoModel, name, **_without_pooler(config))
        is_text = isinstance(sample[0], str)
        if network.main_input_name != ("input_ids" if is_text else "pixel_values"):
            kind = "text" if is_text else "images"
            raise MasksweepError(f"{name!r} does not take {kind}. Set its `input`, or change it.")
        blueprint: Blueprint = {"config": hub.settings_of(network.config)}
        if is_text:
            tokenizer = hub.load(AutoTokenizer, name)
            is_decoder = any(getattr(part, "is_causal", False) for part in network.modules())
            if is_decoder and pooling == "first":
                raise MasksweepError(f"{name!r} reads left to right. Set pooling to last or mean.")
            pooling = pooling or ("last" if is_decoder else "first")
            blueprint["tokenizer"] = tokenizer.backend_tokenizer.to_str()
            blueprint["token_limit"] = _token_limit(network)
            if config.model_type == "bert" and pooling == "first" and not arguments.get("stages"):
                blueprint["family"] = "bert"  # it has a faster path
        else:
            processor = hub.load(AutoImageProcessor, name)
            blueprint |= {"mean": list(processor.image_mean), "std": list(processor.image_std)}
            has_class_token = any("cls_token" in weight for weight in network.state_dict())
            pooling = pooling or ("first" if has_class_token else "mean")
        return {**blueprint, "pooling": pooling}, network.state_dict(prefix="network.")

    def encode(self, items: Items) -> Batch:
        return self.reader.encode(items) if "tokenizer" in self.blueprint else encode_images(items)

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
        return (states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)


def _without_pooler(config: Any) -> dict[str, bool]:
    """A pooler is never used, and checkpoints often lack its weights."""
    takes_option = "add_pooling_layer" in inspect.signature(MODEL_MAPPING[type(config)]).parameters
    return {"add_pooling_layer": False} if takes_option else {}


def _token_limit(network: Any) -> int | None:
    limit = getattr(network.config, "max_position_embeddings", None)
    places = getattr(getattr(network, "embeddings", None), "position_embeddings", None)
    skipped = getattr(places, "padding_idx", None)  # RoBERTa counts places from after this one
    return limit if skipped is None else limit - skipped - 1
