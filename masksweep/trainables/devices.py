"""The device that trials run on, and this process's part of it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from masksweep.core.errors import FatalError

CONTEXT_BYTES = 0.8e9  # what a process takes of a card besides its tensors
_DRIVER = Path("/proc/driver/nvidia/version")


def claim_gpu(share: float = 1.0) -> torch.device:
    """The granted GPU, once it has been seen to compute. Trials stay within their share of it."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        try:
            torch.ones(8, device="cuda").mul_(2).sum().item()
        except (RuntimeError, AssertionError) as error:
            cause = str(raised[0].message if raised else error).strip().partition("\n")[0]
            driver = _DRIVER.read_text().partition("\n")[0] if _DRIVER.exists() else "not installed"
            build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPUs alone"
            raise FatalError(
                f"Trials were to use a GPU, but torch cannot: {cause}\nThis torch is "
                f"{torch.__version__}, built for {build}. The NVIDIA driver is: {driver}. Install "
                "a driver and a torch that suit each other and the card, or set "
                "resources.gpus_per_trial to 0 to train on CPUs."
            ) from None
    if share < 1:
        # Running out is then this trial's own affair, and it splits its batches.
        overhead = CONTEXT_BYTES / torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(max(share - overhead, share / 2))
    return torch.device("cuda")


def describe(device: torch.device) -> dict[str, Any]:
    """The device, as a record names it."""
    if device.type != "cuda":
        return {"device": device.type}
    card = torch.cuda.get_device_properties(device)
    return {"device": "cuda", "card": card.name, "card_bytes": card.total_memory}


def has_room(device: torch.device, size: int) -> bool:
    """Whether the device can hold this many bytes of data, and leave enough for training."""
    if device.type != "cuda":
        return device.type != "cpu"
    free, total = torch.cuda.mem_get_info()
    allowed = torch.cuda.get_per_process_memory_fraction() * total - torch.cuda.memory_allocated()
    return size < min(free, allowed) / 3


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """A GPU's training steps use TF32. Frozen stages and whatever is measured use full float32."""
    # Setting torch's newer flags instead would make any code that reads these ones raise.
    products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn
    before = products.allow_tf32, convolutions.allow_tf32, convolutions.deterministic
    products.allow_tf32 = convolutions.allow_tf32 = allowed
    convolutions.deterministic = True  # or the same ResNet trial ends differently each time
    try:
        yield
    finally:
        products.allow_tf32, convolutions.allow_tf32, convolutions.deterministic = before
