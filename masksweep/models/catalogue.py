"""The built-in models by name. Importing this loads neither torch nor any weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from masksweep.core.errors import MasksweepError
from masksweep.datasets.catalogue import Input

# The Encoder of each family, within this package. A run folder can name no other code.
FAMILIES = {
    "bert": "bert:Bert",
    "resnet": "resnet:ResNet",
    "vit": "vit:Vit",
    "planted": "planted:Planted",
    "planted_trap": "planted_traps:PlantedTrap",
    "huggingface": "huggingface:HuggingFace",
    "torchvision": "modules:Torchvision",
    "python": "modules:UserModule",
}


@dataclass(frozen=True)
class ModelEntry:
    input: Input
    family: str  # a name in FAMILIES
    arguments: dict[str, Any]
    stages: Sequence[str]  # their names; for a user's model, empty until it has been prepared
    parameters: int  # rounded; this and the next two only size disks and trials
    maskable: int
    trial_gb: float
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    simclr: bool = False
    least_image_size: int = 32
    patch_size: int = 1
    checkpoints: Sequence[tuple[str, str]] = ()  # each one's digest and path
    locations: dict[str, str] = field(default_factory=dict)  # paths, which no id depends on

    @property
    def has_weights(self) -> bool:
        """Whether it starts from given weights, which no seed changes."""
        return bool(self.checkpoints or self.arguments.get("pretrained"))

    def is_given(self, base_epochs: int | None) -> bool:
        """Whether its files say how many base models there are, so that no seed can add one."""
        return bool(self.checkpoints) or (base_epochs == 0 and self.has_weights)

    def start_stages(self, starts: Sequence[str]) -> dict[str, int]:
        """Each start's first masked stage. Of two that mask the same layers, one is left."""
        if not self.stages:
            return {start: number for number, start in enumerate(starts)}
        last = len(self.stages) - 1
        named = {"all": 0, "last_two": max(last - 1, 0), "last": last}
        known = named | {name: number for number, name in enumerate(self.stages)}
        known |= {str(number): number % (last + 1) for number in range(-last - 1, last + 1)}
        for start in (start for start in starts if start not in known):
            raise MasksweepError(
                f"masks.start: the model has no stage {start!r}. Choose from all, last_two, last, "
                f"an index from 0 to {last}, or {', '.join(self.stages)}."
            )
        chosen = {known[start]: start for start in sorted(starts, reverse=True)}
        return {chosen[number]: number for number in sorted(chosen)}

    def takes_image_size(self, size: int) -> bool:
        return size >= self.least_image_size and size % self.patch_size == 0

    @property
    def image_size_rule(self) -> str:
        multiple = f", and a multiple of {self.patch_size}" if self.patch_size > 1 else ""
        return f"at least {self.least_image_size}{multiple}"


def _numbered(layers: int) -> tuple[str, ...]:
    return tuple(f"layer.{number}" for number in range(layers))


def _bert(layers: int, width: int, pretrained: bool, trial_gb: float) -> ModelEntry:
    heads, maskable = width // 64, 12 * layers * width**2
    shape = {"layers": layers, "width": width, "heads": heads}
    hub = {"pretrained": f"google/bert_uncased_L-{layers}_H-{width}_A-{heads}"}
    return ModelEntry(
        "text",
        "bert",
        hub if pretrained else shape,
        stages=_numbered(layers),
        parameters=maskable + width * (31_000 if pretrained else 800),
        maskable=maskable,
        trial_gb=trial_gb,
        defaults={"base": {"lr": 1e-5 if pretrained else 1e-4}},
    )


def _resnet(variant: str, depth: int, weights: int, trial_gb: float, least: int) -> ModelEntry:
    return ModelEntry(
        "image",
        "resnet",
        {"variant": variant},
        stages=("stem", *(f"layer{number}" for number in range(1, depth))),
        parameters=weights,
        maskable=weights,
        trial_gb=trial_gb,
        least_image_size=least,
    )


def _planted(modular: bool) -> ModelEntry:
    return ModelEntry(
        "symbol",
        "planted",
        {"modular": modular},
        stages=_numbered(3),
        parameters=3700,
        maskable=3600,
        trial_gb=0.5,
        defaults={"base": {"epochs": 0}},
    )


def _trap(trap: str) -> ModelEntry:
    sizes: dict[str, Any] = {"parameters": 15_560, "maskable": 15_360}
    return replace(_planted(False), family="planted_trap", arguments={"trap": trap}, **sizes)


# Below 64 px a ResNet-50's last stage has hardly a pixel left for instance norm to work on.
_RESNET50 = _resnet("resnet50", 5, 27_911_360, 10, least=64)
_RESNET_TINY = _resnet("tiny", 4, 89_008, 1.5, least=32)

MODELS: dict[str, ModelEntry] = {
    "bert_small": _bert(4, 512, pretrained=False, trial_gb=2),
    "bert_small_pretrained": _bert(4, 512, pretrained=True, trial_gb=2),
    "bert_tiny": _bert(2, 128, pretrained=False, trial_gb=1),
    "bert_tiny_pretrained": _bert(2, 128, pretrained=True, trial_gb=1),
    "resnet50": _RESNET50,
    "resnet50_simclr": replace(_RESNET50, simclr=True),
    "wide_resnet50": _resnet("wide_resnet50_2", 5, 71_222_464, 14, least=64),
    "resnet_tiny": _RESNET_TINY,
    "resnet_tiny_simclr": replace(_RESNET_TINY, simclr=True),
    "vit": ModelEntry(
        "image",
        "vit",
        {},
        stages=_numbered(12),
        parameters=87_500_000,
        maskable=86_769_664,
        trial_gb=14,
        least_image_size=32,
        patch_size=16,
    ),
    "planted_modular": _planted(modular=True),
    "planted_entangled": _planted(modular=False),
    "planted_fragile": _trap("fragile"),
    "planted_uneven": _trap("uneven"),
}
