"""Training steps as CUDA graphs. Launching a small model's kernels takes longer than they run."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_PLAIN_STEPS = 2  # of each batch size, in which buffers are made and kernels are chosen


class Replay:
    """Records a step once for each batch size. The step must depend on device tensors alone."""

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._fits = True

    def __call__(self, step: Callable[[Tensor], Tensor], batch: np.ndarray) -> Tensor:
        size, numbers = len(batch), torch.from_numpy(batch)
        self._seen[size] += 1
        if self._fits and self._seen[size] == _PLAIN_STEPS + 1:
            self._record(step, numbers.cuda())
        if size not in self._graphs:
            return step(numbers.cuda(non_blocking=True))
        graph, slot, loss = self._graphs[size]
        slot.copy_(numbers, non_blocking=True)
        graph.replay()
        return loss

    def _record(self, step: Callable[[Tensor], Tensor], slot: Tensor) -> None:
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                self._graphs[len(slot)] = graph, slot, step(slot)
        except torch.OutOfMemoryError:  # recording computes nothing, so nothing is half done
            self._fits = False
            self._graphs.clear()
