"""A chosen subnetwork of a pretrained model, as a module that can be run."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from masksweep.core.errors import MasksweepError
from masksweep.datasets.behaviours.examples import Example, Reader
from masksweep.store.node_cache import NodeCache
from masksweep.store.run_folder import RunFolder
from masksweep.trainables.behaviours.feed import BehaviourFeed
from masksweep.trainables.behaviours.rig import Rig
from masksweep.trainables.workspace import Workspace


class CircuitModule(nn.Module):
    """The stock model, as `network`, with every unit outside the subnetwork ablated."""

    def __init__(self, folder: RunFolder, units_record: str) -> None:
        super().__init__()
        work = folder.read_record(units_record).provenance["work"]
        with tempfile.TemporaryDirectory() as scratch:
            rig = Rig(Workspace(folder, NodeCache(Path(scratch), 0)), work["weights"], work["unit"])
        behaviour = work["behaviours"][0]
        self.network, self._rig, self._ablation = rig.subject.network, rig, behaviour["ablation"]
        self._means = rig.means(behaviour) if self._ablation == "mean" else None
        kept = rig.chosen(next(ranking for ranking in work["rankings"] if "share" in ranking))
        self._kept = rig.subject.upload(kept.astype(np.float32))

    def forward(self, prompts: Any, counterfactuals: Any = None) -> Tensor:
        """The next token's logits after each prompt, or a classifier's.

        Images are arrays of bytes, of shape (height, width, 3) and of the model's own size.
        """
        subject, prompts = self._rig.subject, self._encoded(prompts)
        if counterfactuals is None and self._ablation == "counterfactual":
            raise MasksweepError(
                "This subnetwork is patched from counterfactuals. Give one for each prompt."
            )
        others = (
            [None] * len(prompts) if counterfactuals is None else self._encoded(counterfactuals)
        )
        examples = [Example(*pair) for pair in zip(prompts, others, strict=True)]
        feed = BehaviourFeed(subject, examples, "", self._rig.gates, self._ablation, self._means)
        rows = np.arange(len(examples))
        with self._rig.gates.applied(self._kept, feed.replacements_for(rows)):
            logits = self.network(**subject.inputs(prompts)).logits
        return (
            logits[rows, [len(prompt) - 1 for prompt in prompts]] if subject.is_decoder else logits
        )

    def _encoded(self, inputs: Sequence[Any]) -> list[Any]:
        blueprint = self._rig.subject.blueprint
        if "tokenizer" in blueprint:
            return list(
                map(Reader(blueprint).prompt, [inputs] if isinstance(inputs, str) else inputs)
            )
        images = np.asarray(inputs)
        if images.dtype != np.uint8 or list(images.shape[1:]) != blueprint["image_shape"]:
            raise MasksweepError(
                f"Give images as bytes, each of the shape {blueprint['image_shape']}."
            )
        return [image.tobytes() for image in images]
