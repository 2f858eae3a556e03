"""The recipes for a pretrained model with its head, and for a behaviour's examples."""

import hashlib
from dataclasses import dataclass
from typing import Any

from masksweep.core.identity import fingerprint
from masksweep.datasets.behaviours.reading import rows_of
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Experiment


@dataclass(frozen=True)
class StockSource:
    experiment: Experiment

    @property
    def key(self) -> str:
        task = self.experiment.task_entry
        return fingerprint(
            "stock", self.experiment.model_entry.arguments, task.objective, task.input
        )

    @property
    def arguments(self) -> dict[str, Any]:
        return self.experiment.model_entry.arguments | self.experiment.model_entry.locations

    def prepare(self, folder: RunFolder) -> dict[str, Any]:
        from masksweep.models import stock  # planning must not wait for torch
        from masksweep.store.tensor_files import pack

        task = self.experiment.task_entry
        network, blueprint = stock.fetch(self.arguments, task.objective, task.input)
        commit, weights = blueprint.pop("commit"), stock.weights_of(network)
        content = pack(weights, blueprint)
        digest = hashlib.sha256(content).hexdigest()[:16]
        folder.write_sealed(f"weights/{digest}.safetensors", content)
        return {"digest": digest, "commit": commit, "bytes": len(content)}


@dataclass(frozen=True)
class ExampleSource:
    model: StockSource
    behaviour: str

    @property
    def key(self) -> str:
        experiment = self.model.experiment
        content = experiment.task_entry.arguments["contents"][self.behaviour]
        return fingerprint("examples", self.model.key, content, experiment.data.model_dump())

    def prepare(self, folder: RunFolder, weights: str) -> dict[str, Any]:
        from masksweep.datasets.behaviours.examples import examples_of
        from masksweep.models import stock
        from masksweep.store.example_files import write_examples
        from masksweep.store.tensor_files import header_of

        experiment = self.model.experiment
        rows = rows_of(experiment.task_entry, self.behaviour, experiment.data)
        pictures: list[Any] = [p for row in rows for p in (row.prompt, row.counterfactual) if p]
        pixels = experiment.task_entry.input == "image" and stock.picture_reader(
            self.model.arguments, pictures
        )
        blueprint = header_of(folder.require(f"weights/{weights}.safetensors"))
        return {
            "digest": write_examples(folder, examples_of(rows, blueprint, experiment.data, pixels))
        }
