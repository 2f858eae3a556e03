"""Format 1 stored import paths where later formats store registered names.

Its files are translated as they are read, and never rewritten. Ids hash the old spelling for good.
"""

from typing import Any

TABLES = "base_models pretraining candidates runs epochs layers overlap effects".split()
_SPELLINGS = {
    "bert": "masksweep.models.bert:Bert",
    "resnet": "masksweep.models.resnet:ResNet",
    "vit": "masksweep.models.vit:Vit",
    "planted": "masksweep.models.planted:Planted",
    "huggingface": "masksweep.models.huggingface:HuggingFace",
    "torchvision": "masksweep.models.modules:Torchvision",
    "python": "masksweep.models.modules:UserModule",
    "own": "masksweep.datasets.own.entries:build",
}
_NAMES = {spelling: name for name, spelling in _SPELLINGS.items()}


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """A blueprint or an entry, with registered names."""
    return stored | {
        key: _NAMES[stored[key]] for key in ("family", "factory") if str(stored.get(key)) in _NAMES
    }


def as_hashed(family: str) -> str:
    return _SPELLINGS.get(family, family)
