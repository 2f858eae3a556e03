"""What is measured of a ranking: its sizes, its interventions, MIB's curves and its units."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from masksweep.core import work as works
from masksweep.masks.rankings import size_of, strongest
from masksweep.trainables.behaviours.rig import Rig
from masksweep.trainables.damage import AS_MUCH
from masksweep.trainables.trainer import Findings, Trainer
from masksweep.trainables.workspace import Workspace

MIB_SHARES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
_BISECTIONS = 6
# Among few units one random draw says little, so the examples share several draws between them.
_MOST_DRAWS, _ENOUGH_UNITS = 16, 500


@dataclass
class _Measuring(Trainer):
    work: Any
    workspace: Workspace

    @cached_property
    def rig(self) -> Rig:
        return Rig(self.workspace, self.work.weights, self.work.unit)

    @cached_property
    def shared(self) -> np.ndarray:
        """The units that any seed's subnetwork for another behaviour has."""
        none = np.zeros(self.rig.gates.count, bool)
        return np.logical_or.reduce([none, *map(self.rig.chosen, self.work.rivals)])


class Sizes(_Measuring):
    work: works.SizesWork

    def finish(self) -> Findings:
        [ranking] = self.work.rankings
        [behaviour] = self.work.behaviours
        count = self.rig.gates.count
        sizes = {size_of(share, count): share for share in sorted(self.work.shares, reverse=True)}
        rows = [
            {
                "keep": share,
                "units": size,
                "retained": self.rig.retained(
                    behaviour, "val", self.rig.chosen(ranking | {"share": share})
                ),
            }
            for size, share in sorted(sizes.items())
            if size < count
        ]
        return Findings(tensors=rows)


class Interventions(_Measuring):
    work: works.InterventionWork

    def finish(self) -> Findings:
        rows = []
        for control, intervention, kept in self._gatings():
            for number, behaviour in enumerate(self.work.behaviours):
                values = self.rig.score(behaviour, "test", kept).tolist()
                rows.append(
                    {
                        "control": control,
                        "intervention": intervention,
                        "on": number,
                        "values": values,
                    }
                )
        return Findings(tensors=rows)

    def _gatings(self) -> Iterator[tuple[str, str, np.ndarray]]:
        chosen, rng = self.rig.chosen(self.work.rankings[0]), np.random.default_rng(self.work.seed)
        own = chosen & ~self.shared
        yield "trained", "keep", chosen
        yield "trained", "remove", ~chosen
        yield "trained", "remove_own", ~own
        if "random_mask" in self.work.controls:
            yield "random_mask", "keep", self._like(chosen, rng)
            yield "random_mask", "remove_own", ~self._like(own, rng)
        if "random_damage" in self.work.controls and len(self.work.behaviours) > 1:
            share = self._share_that_hurts_as_much(~own, rng)
            yield "random_damage", "remove_own", self._places(rng) >= share

    def _places(self, rng: np.random.Generator) -> np.ndarray:
        """A uniform number for each draw and unit."""
        count = self.rig.gates.count
        return rng.random((min(max(_ENOUGH_UNITS // count, 1), _MOST_DRAWS), count), np.float32)

    def _like(self, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """As many heads and as many MLP blocks, or as many neurons or weights, at random."""
        gates, places = self.rig.gates, self._places(rng)
        drawn = np.zeros(places.shape, bool)
        is_block = np.repeat([site.place == "output" for site in gates.sites], gates.sizes)
        for kind in (is_block, ~is_block):
            drawn[:, kind] = chosen[kind][places[:, kind].argsort(1)]
        return drawn

    def _share_that_hurts_as_much(self, kept: np.ndarray, rng: np.random.Generator) -> float:
        behaviour, places = self.work.behaviours[0], self._places(rng)
        level = 1 - AS_MUCH * (1 - np.clip(self.rig.retained(behaviour, "val", kept), 0, 1))
        low, high = 0.0, 1.0
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            hurts = self.rig.retained(behaviour, "val", places >= middle) <= level
            low, high = (low, middle) if hurts else (middle, high)
        return high


class Faithfulness(_Measuring):
    work: works.FaithfulnessWork

    def finish(self) -> Findings:
        count, known = self.rig.gates.count, dict[bytes, np.ndarray]()

        def scores_with(kept: np.ndarray) -> np.ndarray:
            if (key := np.packbits(kept).tobytes()) not in known:
                known[key] = self.rig.score(self.work.behaviours[0], "test", kept)
            return known[key]

        empty, whole = (scores_with(np.full(count, is_kept)) for is_kept in (False, True))
        orders = [(r["method"], r["method"], self.rig.scores(r)) for r in self.work.rankings]
        orders.append(
            ("random", "learned", np.random.default_rng(self.work.seed).random(count, np.float32))
        )
        rows = [
            {
                "method": name,
                "order": order,
                "share": share,
                "faithfulness": (scores_with(kept) - empty).mean() / (whole - empty).mean(),
            }
            for name, method, scores in orders
            for order, share in itertools.product(("signed", "absolute"), MIB_SHARES)
            for kept in [strongest(scores, method, int(share * count), by_sign=order == "signed")]
        ]
        return Findings(tensors=[{"intervention": "empty", "values": empty.tolist()}, *rows])


class Units(_Measuring):
    work: works.UnitsWork

    def finish(self) -> Findings:
        gates, rankings = self.rig.gates, self.work.rankings
        # The first of these is the one that is exported.
        masks = [self.rig.chosen(ranking) for ranking in rankings if "share" in ranking]
        selected = masks[0] if masks else np.zeros(gates.count, bool)
        rows = []
        for method in dict.fromkeys(ranking["method"] for ranking in rankings):
            own = [ranking for ranking in rankings if ranking["method"] == method]
            is_chosen = "share" in own[0]
            columns = {
                "score": np.mean([self.rig.scores(ranking) for ranking in own], 0),
                "seed_score": self.rig.scores(own[0]),
                "selected": selected & is_chosen,
                "shared": selected & self.shared & is_chosen,
                "seeds": np.sum(masks, 0) if is_chosen else np.zeros(gates.count, int),
            }
            if self.work.unit == "weight":  # a row for each matrix
                starts = np.cumsum(gates.sizes) - gates.sizes
                columns = {
                    k: (np.add if k.endswith("score") else np.maximum).reduceat(v, starts)
                    for k, v in columns.items()
                }
            names = [name for site in gates.sites for name in site.unit_names()]
            rows.append(
                {"method": method, "unit": names} | {k: v.tolist() for k, v in columns.items()}
            )
        overlaps = [(a & b).sum() / (a | b).sum() for a, b in itertools.combinations(masks, 2)]
        share = selected.mean()
        metrics = {
            "units": int(selected.sum()),
            "all_units": gates.count,
            "shared_units": int((selected & self.shared).sum()),
        }
        stability = (
            {"iou": float(np.mean(overlaps)), "chance_iou": share / (2 - share)} if overlaps else {}
        )
        return Findings(metrics | stability, rows)
