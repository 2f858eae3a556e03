"""Some examples of a behaviour, ready to be scored under any gates.

What does not depend on the gates is computed once, into the node's cache: the activations on the
counterfactuals, and the keys and values of the tokens before a prompt first differs from its own.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from masksweep.datasets.behaviours.examples import Example, common_start
from masksweep.models.batch import Batch
from masksweep.models.gates import Gates
from masksweep.models.linear import fast_linear
from masksweep.store.node_cache import NodeCache
from masksweep.trainables.behaviours.subject import Layout, Subject, sequences_of
from masksweep.trainables.devices import tf32

_TOKENS_AT_ONCE = 400


class BehaviourFeed:
    def __init__(
        self,
        subject: Subject,
        examples: list[Example],
        metric: str,
        gates: Gates | None = None,
        ablation: str = "zero",
        means: Tensor | None = None,
    ) -> None:
        """It starts on the plain path. `means` are those of the first token, and of the rest."""
        self.subject, self.examples, self.metric = subject, examples, metric
        self.gates, self.ablation, self._means = gates, ablation, means
        self.layouts = list(map(Layout.of, examples))
        self.plain = True
        self._skipped = np.zeros(len(examples), int)
        self._cached: dict[str, Batch] = {}

    def __len__(self) -> int:
        return len(self.examples)

    @torch.no_grad()
    def take_shortcuts(self, cache: NodeCache, key: str) -> None:
        """Each is kept only if it gives the plain result on some of the examples."""
        rows = np.unique(np.linspace(0, len(self) - 1, 4).astype(int))
        gates = None
        if self.gates:
            gates = self.subject.upload(
                np.random.default_rng(0).random(self.gates.count, np.float32)
            )
        expected = self.score(rows, gates)
        tolerance = 1e-3 if self.subject.network.dtype == torch.float32 else 0.05
        is_plain = self.subject.has_plain_head(self.examples[0].prompt)
        for skipped in [*self._shared_prefixes(), self._skipped] if is_plain else []:
            self.plain, self._skipped = False, skipped
            try:
                if (self.score(rows, gates) - expected).norm() <= tolerance * (
                    1e-2 + expected.norm()
                ):
                    break
            except Exception:  # a model that cannot go on from cached keys runs whole
                continue
        else:
            self.plain = True
        wanted = {
            "replacements": self.ablation == "counterfactual",
            "prefixes": self._skipped.any(),
        }
        for name in (name for name in wanted if wanted[name]):
            self._cache(name, cache, f"{key}-{name}-{self._skipped.any()}")

    def score(self, rows: np.ndarray, gates: Tensor | None, counterfactual: bool = False) -> Tensor:
        """The metric of those examples. Without gates, the model is intact."""
        examples, layouts = [self.examples[n] for n in rows], [self.layouts[n] for n in rows]
        prompts = [each.counterfactual if counterfactual else each.prompt for each in examples]
        prefixes = self._take("prefixes", rows) if self._skipped.any() else None
        patched: Any = nullcontext()
        if self.gates and gates is not None:
            patched = self.gates.applied(gates, self.replacements_for(rows))
        with fast_linear(), patched:
            return self.subject.score(prompts, layouts, self.metric, prefixes, self.plain)

    @torch.no_grad()
    def score_all(self, gates: Tensor | None, counterfactual: bool = False) -> np.ndarray:
        """With several rows of gates, the examples take them in turn."""
        order = np.argsort(self._sizes("replacements"), kind="stable")  # so that little is padded
        gatings = [None] if gates is None else list(torch.atleast_2d(gates)[: len(self)])
        parts = [order[n :: len(gatings)] for n in range(len(gatings))]
        found = [
            self.score(rows, gating, counterfactual)
            for gating, part in zip(gatings, parts, strict=True)
            for rows in self._chunks(part)
        ]
        return torch.cat(found).double().cpu().numpy()[np.argsort(np.concatenate(parts))]

    @torch.no_grad()
    def mean_activations(self) -> Tensor:
        """The first token's apart, because it is unlike the rest in most models."""
        sums: list[Any] = [0, 0]
        counts = [0, 0]
        for rows in self._chunks(np.arange(len(self))):
            sequences = self._sequences(rows)
            states = self._record(sequences)
            present = self.subject.inputs(sequences).get("attention_mask")
            present = torch.ones_like(states[..., 0]) if present is None else present
            for part, places in enumerate((slice(1), slice(1, None))):
                sums[part] += (states[:, places] * present[:, places, None]).sum((0, 1))
                counts[part] += int(present[:, places].sum())
        return torch.stack(
            [total / max(count, 1) for total, count in zip(sums, counts, strict=True)]
        )

    def replacements_for(self, rows: np.ndarray) -> Tensor | None:
        """What closed gates put in, for each sequence and token of those examples."""
        if self.ablation == "zero":
            return None
        lengths = np.array([self._length(each) for each in self._sequences(rows)])
        if self.ablation == "mean":
            assert self._means is not None
            places = self.subject.upload(np.minimum(np.arange(lengths.max()), 1))
            return self._means.index_select(0, places).expand(len(lengths), -1, -1)
        values = self._take("replacements", rows).to(self.subject.device).values
        return Batch(values, lengths).padded().values

    def _shared_prefixes(self) -> Iterator[np.ndarray]:
        """Under a patch from the counterfactual, no gate changes the states of those tokens."""
        longest = max(map(len, self._sequences(np.arange(len(self)))))
        if (
            self.subject.is_decoder
            and self.ablation == "counterfactual"
            and 2 * longest < self.subject.window
        ):
            shared = np.array(
                [common_start(e.prompt, e.counterfactual or []) for e in self.examples]
            )
            if shared.all():
                yield shared

    def _sequences(self, rows: np.ndarray, counterfactual: bool = False) -> list[Any]:
        prompts = [
            self.examples[n].counterfactual if counterfactual else self.examples[n].prompt
            for n in rows
        ]
        skipped = np.zeros(len(rows), int) if counterfactual else self._skipped[rows]
        return sequences_of(prompts, [self.layouts[n] for n in rows], skipped)

    def _length(self, sequence: Any) -> int:
        return (
            self.subject.blueprint["image_tokens"] if self.subject.takes_images else len(sequence)
        )

    def _record(self, sequences: list[Any]) -> Tensor:
        assert self.gates is not None
        inputs = self.subject.inputs(sequences)
        with fast_linear():
            return self.gates.record(lambda: self.subject.network.base_model(**inputs))

    def _sizes(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(len(self)) if rows is None else rows
        if name == "prefixes":
            return self._skipped[rows]
        return np.array(
            [sum(map(self._length, self._sequences(rows[n : n + 1]))) for n in range(len(rows))]
        )

    @torch.no_grad()
    @tf32(False)
    def _compute(self, name: str, rows: np.ndarray) -> Tensor:
        if name == "prefixes":
            return self.subject.keys_and_values(
                [self.examples[n].prompt[: self._skipped[n]] for n in rows]
            )
        states = self._record(self._sequences(rows, counterfactual=True))
        if self.subject.takes_images:
            return states.flatten(0, 1)
        places = [
            aligned(self.examples[n].prompt, self.examples[n].counterfactual or [], len(tail))[
                self._skipped[n] :
            ]
            for n in rows
            for tail in self.layouts[n].tails
        ]
        flat = np.concatenate([number * states.shape[1] + own for number, own in enumerate(places)])
        return states.flatten(0, 1).index_select(0, self.subject.upload(flat))

    def _take(self, name: str, rows: np.ndarray) -> Batch:
        if name in self._cached:
            return self._cached[name].take(rows)
        return Batch(self._compute(name, rows), self._sizes(name, rows))

    def _cache(self, name: str, cache: NodeCache, key: str) -> None:
        """What does not fit the cache's budget is computed for each batch."""
        sizes, everything = self._sizes(name), np.arange(len(self))
        shape = (int(sizes.sum()), *self._compute(name, everything[:1]).shape[1:])
        chunks = (self._compute(name, rows).cpu().numpy() for rows in self._chunks(everything))
        if (array := cache.array(key, shape, np.dtype(np.float32), lambda: chunks)) is not None:
            self._cached[name] = Batch(torch.from_numpy(array), sizes)

    def _chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        room = _TOKENS_AT_ONCE * (16 if self.subject.device.type == "cuda" else 1)
        filled = np.cumsum(self._sizes("replacements", rows)) // room
        return np.split(rows, np.flatnonzero(np.diff(filled)) + 1)


def aligned(prompt: list[int], counterfactual: list[int], tail: int) -> np.ndarray:
    """For each token of a prompt and its tail, the place in the counterfactual's that replaces it.

    Where the two differ in length, their common start is aligned, and the rest from the end.
    """
    shared = common_start(prompt, counterfactual)
    places = np.arange(len(prompt) + tail)
    from_end = np.maximum(places + len(counterfactual) - len(prompt), shared)
    return np.where(places < shared, places, from_end)
