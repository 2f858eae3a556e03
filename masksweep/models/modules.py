"""Plain torch modules: torchvision's by name, and a user's own by import path."""

from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from masksweep.core import user_code
from masksweep.core.errors import MasksweepError, suggestion
from masksweep.masks.matrices import maskable
from masksweep.models import hub
from masksweep.models.batch import Batch
from masksweep.models.encoder import Blueprint, Items, Weights, build
from masksweep.models.images import encode_images, standardise
from masksweep.models.own import file_digest
from masksweep.models.staged import Staged
from masksweep.models.text import pack_tokens

_IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


class Torchvision(Staged):
    """Its embedding is what its classifier would read."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.network = torchvision.models.get_model(blueprint["model"])
        linear = [name for name, part in self.network.named_modules() if type(part) is nn.Linear]
        self.dropped = linear[-1:]
        for classifier in self.dropped:
            self.network.set_submodule(classifier, nn.Identity())

    @classmethod
    def source(cls, arguments: dict[str, Any], sample: Items) -> tuple[Blueprint, Weights]:
        name, known = arguments["model"], torchvision.models.list_models(torchvision.models)
        if name not in known:
            raise MasksweepError(f"torchvision has no model {name!r}. {suggestion(name, known)}")
        blueprint, weights = {"model": name}, {}
        if version := arguments.get("pretrained"):
            with hub.loading(f"{name} ({version})"):
                state = torchvision.models.get_model(
                    name, weights=version, progress=False
                ).state_dict()
            wanted = cls(blueprint).network.state_dict()
            weights = {f"network.{key}": state[key] for key in wanted}
        return blueprint, weights

    def encode(self, items: Items) -> Batch:
        return encode_images(items)

    def call(self, inputs: Tensor, attention_mask: Tensor | None) -> Tensor:
        return self.network(standardise(inputs, *_IMAGENET))


class UserModule(Staged):
    """For images, it takes floats (items, 3, height, width) from 0 to 1. For text, it has
    `tokenize(text)`, and takes padded tokens with a mask of the real ones."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        path, root = blueprint["python"], user_code.trusted_root
        if root is None:
            raise MasksweepError(
                f"This model is built by the code {path}. If you trust it, give its folder as "
                "`code`, as in results.subnetwork(id, code='.')."
            )
        if user_code.code_digest(path, root) != blueprint["code"]:
            raise MasksweepError(f"{path} in {root} is not the code that this model was made with.")
        for name, digest in blueprint.get("files", {}).items():
            if (
                not (file := root / Path(name).expanduser()).is_file()
                or file_digest(file) != digest
            ):
                raise MasksweepError(
                    f"{file} is missing, or is not the file that this model was made with. To "
                    "ship it to a cluster, name it under the model's `files`."
                )
        with user_code.blamed(path, root):
            self.network = user_code.resolve(path, root)()  # type: ignore[operator]
        if not isinstance(self.network, nn.Module):
            raise MasksweepError(f"{path} should return a torch module, not {type(self.network)}.")

    @classmethod
    def source(cls, arguments: dict[str, Any], sample: Items) -> tuple[Blueprint, Weights]:
        root = Path(arguments.pop("root"))
        blueprint = {"family": "python", **arguments}
        with user_code.noting_reads(root) as names:
            encoders = [build(blueprint, seed) for seed in (0, 1)]
            encoders[0](sample[:1])
        if names:  # so that an edit gives other ids, even to a file that the study does not name
            blueprint["files"] = {n: file_digest(root / n) for n in names} | arguments.get(
                "files", {}
            )
        first, second = map(maskable, encoders)
        if any(first[name].any() and torch.equal(first[name], second[name]) for name in first):
            raise MasksweepError(
                f"{arguments['python']} gives the same weights whatever the seed, so its base "
                "models and its random network would all be alike. Let it return a freshly "
                "initialised module, and give trained weights under `checkpoint`."
            )
        return blueprint, {}

    def encode(self, items: Items) -> Batch:
        if not isinstance(items[0], str):
            return encode_images(items)
        if not hasattr(self.network, "tokenize"):
            raise MasksweepError(f"{self.blueprint['python']} needs a method tokenize(text).")
        return pack_tokens([self.network.tokenize(text) for text in items], items, limit=None)

    def call(self, inputs: Tensor, attention_mask: Tensor | None) -> Tensor:
        if attention_mask is None:
            return self.network(standardise(inputs, [0], [1]))
        return self.network(inputs, attention_mask)
