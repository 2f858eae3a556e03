"""Weights and checkpoints: tensors with a JSON header, in one safetensors file."""

import json
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from masksweep.store.sealing import BLANK

_HEADER = "__header__"


def pack(tensors: dict[str, Tensor], header: Any, seal: bool = True) -> bytes:
    # Copies, because safetensors refuses tied weights.
    copies = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    text = bytearray(json.dumps(header, sort_keys=True).encode())
    copies[_HEADER] = torch.frombuffer(text, dtype=torch.uint8)
    return safetensors.torch.save(copies, {"seal": BLANK} if seal else None)


def unpack(content: bytes) -> tuple[dict[str, Tensor], Any]:
    tensors = safetensors.torch.load(content)
    return tensors, json.loads(tensors.pop(_HEADER).numpy().tobytes())


def header_of(content: bytes) -> Any:
    """The same header, with no tensor copied."""
    end = 8 + int.from_bytes(content[:8], "little")
    first, last = json.loads(content[8:end])[_HEADER]["data_offsets"]
    return json.loads(content[end + first : end + last])
