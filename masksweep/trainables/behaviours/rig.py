"""A pretrained model with its gates and examples, as a worker keeps them between trials."""

from typing import Any

import numpy as np
from torch import Tensor

from masksweep.core.identity import fingerprint
from masksweep.masks.rankings import size_of, strongest
from masksweep.models.gates import Gates
from masksweep.store.example_files import read_examples
from masksweep.store.mask_files import read_scores
from masksweep.trainables.behaviours.feed import BehaviourFeed
from masksweep.trainables.behaviours.subject import Subject
from masksweep.trainables.networks import read_weights
from masksweep.trainables.workspace import Workspace, return_freed_memory

Behaviour = dict[str, Any]


class Rig:
    def __init__(self, workspace: Workspace, weights: str, unit: str | None = None) -> None:
        if weights not in workspace.held:
            workspace.release()
            values, blueprint = read_weights(workspace.folder, weights)
            workspace.held[weights] = Subject(blueprint, values, workspace.device)
            return_freed_memory()
        self._workspace, self._weights, self._unit = workspace, weights, unit
        self.subject: Subject = workspace.held[weights]
        self.gates = Gates(self.subject.network, unit or "weight")

    def feed(self, behaviour: Behaviour, split: str) -> BehaviourFeed:
        key, held = fingerprint(self._weights, self._unit, behaviour, split), self._workspace.held
        if key not in held:
            means = self.means(behaviour) if behaviour["ablation"] == "mean" else None
            feed = self._plain_feed(behaviour, split, behaviour["ablation"], means)
            feed.take_shortcuts(self._workspace.cache, key)
            held[key] = feed
        return held[key]

    def means(self, behaviour: Behaviour) -> Tensor:
        digests = behaviour.get("means_of", [behaviour["examples"]])
        key, held = fingerprint(self._unit, digests, "means"), self._workspace.held
        if key not in held:
            feeds = (
                self._plain_feed(behaviour | {"examples": d}, "train", "zero", None)
                for d in digests
            )
            held[key] = sum(feed.mean_activations() for feed in feeds) / len(digests)
        return held[key]

    def ends(self, behaviour: Behaviour, split: str) -> tuple[np.ndarray, np.ndarray]:
        """Each example's intact metric, and its counterfactual's or else that of chance."""
        rows = self._workspace.folder.read_record(behaviour["intact"]).tensors
        used = [row for row in rows if row["split"] == split and row["used"]]
        return np.array([r["clean"] for r in used]), np.array(
            [r["counterfactual"] or 0 for r in used]
        )

    def retained(self, behaviour: Behaviour, split: str, kept: np.ndarray) -> float:
        clean, baseline = (each.mean() for each in self.ends(behaviour, split))
        return float((self.score(behaviour, split, kept).mean() - baseline) / (clean - baseline))

    def score(self, behaviour: Behaviour, split: str, kept: np.ndarray) -> np.ndarray:
        if kept.all():
            return self.ends(behaviour, split)[0]
        return self.feed(behaviour, split).score_all(self.subject.upload(kept.astype(np.float32)))

    def scores(self, ranking: dict[str, Any]) -> np.ndarray:
        return read_scores(self._workspace.folder, ranking["id"])

    def chosen(self, ranking: dict[str, Any]) -> np.ndarray:
        """Which units its subnetwork has."""
        return strongest(
            self.scores(ranking), ranking["method"], size_of(ranking["share"], self.gates.count)
        )

    def _plain_feed(
        self, behaviour: Behaviour, split: str, ablation: str, means: Tensor | None
    ) -> BehaviourFeed:
        examples = read_examples(self._workspace.folder, behaviour["examples"])
        used = [example for example in examples if example.split == split and example.used]
        return BehaviourFeed(self.subject, used, behaviour["metric"], self.gates, ablation, means)
