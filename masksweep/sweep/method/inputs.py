"""The data and the starting weights of a study, stored once under digests of their content."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from masksweep.core.errors import MasksweepError
from masksweep.core.identity import fingerprint
from masksweep.datasets import checks
from masksweep.datasets.problems import PARTITIONS, SETS, ProblemSet, subroutines_of
from masksweep.models.catalogue import ModelEntry
from masksweep.store.format_1 import as_hashed
from masksweep.store.problem_files import ProblemFile, write_problems
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Experiment

_INDEX = "inputs.json"


@dataclass(frozen=True)
class ModelSource:
    """The recipe for a model's architecture and any weights that it starts from."""

    name: str
    entry: ModelEntry
    train: ProblemSet  # the source of a vocabulary, or of the images' size
    checkpoint: tuple[str, str] | None = None  # its digest and its path

    @property
    def key(self) -> str:
        entry, checkpoint = self.entry, self.checkpoint and self.checkpoint[0]
        if entry.input == "image":
            depends_on: object = self.train.data.image_size
        else:
            depends_on = None if entry.arguments.get("pretrained") else self.train.key
        return fingerprint(as_hashed(entry.family), entry.arguments, depends_on, checkpoint)


def source_of(experiment: Experiment, seed: int = 0) -> ModelSource:
    """With several checkpoints, a base model's seed is the number of its own."""
    entry = experiment.model_entry
    checkpoint = entry.checkpoints[seed % len(entry.checkpoints)] if entry.checkpoints else None
    return ModelSource(experiment.model, entry, experiment.problem_set("base", "train"), checkpoint)


def _checked(recipe: ProblemSet) -> str:
    return fingerprint("checks", checks.VERSION, recipe.key)


class Inputs:
    def __init__(self, folder: RunFolder | None) -> None:
        index = folder.read(_INDEX) if folder else None
        self._prepared: dict[str, dict[str, Any]] = json.loads(index or "{}")
        self.asked: dict[str, ProblemSet | ModelSource] = {}
        self._uses: dict[tuple[str, str], ModelSource] = {}

    def digest(self, recipe: ProblemSet | ModelSource) -> str:
        """Until the recipe is prepared, a stand-in that no finished work can match."""
        key = recipe.key
        self.asked[key] = recipe
        if isinstance(recipe, ModelSource):
            self._uses[key, recipe.train.key] = recipe
        return self._prepared.get(key, {}).get("digest", key)

    def entry(self, recipe: ModelSource) -> ModelEntry:
        """With its stages and sizes, which for a user's model are known once it is prepared."""
        return replace(recipe.entry, **self._prepared.get(recipe.key, {}).get("facts", {}))

    def checks(self, experiment: Experiment) -> Iterator[dict[str, Any]]:
        """Its rows of the `checks` table."""
        for subroutine in subroutines_of(experiment.subroutines):
            place = {
                "task": experiment.task,
                "model": experiment.model,
                "subroutine": subroutine.name,
            }
            if found := self._prepared.get(
                _checked(experiment.problem_set(subroutine.target, "test"))
            ):
                yield from (place | row for row in checks.findings(found, subroutine.name))

    def prepare(self, folder: RunFolder, say: Callable[[str], None]) -> None:
        """Build whatever has been asked for. Models go first, because a download can fail."""
        missing = [recipe for key, recipe in self.asked.items() if key not in self._prepared]
        for recipe in sorted(missing, key=lambda recipe: isinstance(recipe, ProblemSet)):
            if isinstance(recipe, ModelSource):
                say(f"Preparing the model {recipe.name}")
                self._note(folder, recipe.key, self._write_model(folder, recipe, say))
            else:
                self._problems(folder, recipe, say)
        for recipe in self.asked.values():
            if (
                isinstance(recipe, ProblemSet)
                and recipe.split == "test"
                and recipe.dataset in PARTITIONS
                and _checked(recipe) not in self._prepared
            ):
                self._note(folder, _checked(recipe), checks.measure(recipe))
        for use in self._uses.values():
            if not (use.train.own and use.entry.input == "text"):
                continue
            checked = fingerprint("texts fit", use.key, use.train.key, sorted(self.asked))
            if checked not in self._prepared:
                self._check_texts(folder, use)
                self._note(folder, checked, {})

    def _problems(self, folder: RunFolder, recipe: ProblemSet, say: Callable[[str], None]) -> str:
        if recipe.key not in self._prepared:
            if (recipe.dataset, recipe.split) == ("base", "train"):
                say(f"Preparing the problems of {recipe.task}")
            self._note(folder, recipe.key, {"digest": write_problems(folder, recipe.generate())})
        return self._prepared[recipe.key]["digest"]

    def _write_model(
        self, folder: RunFolder, recipe: ModelSource, say: Callable[[str], None]
    ) -> dict[str, Any]:
        # Imported here, because planning must not wait for torch.
        from masksweep.models.sources import make_source
        from masksweep.store.tensor_files import pack
        from masksweep.trainables.networks import write_weights

        file = ProblemFile(folder, self._problems(folder, recipe.train, say))
        items = next(file.images()).copy() if file.image_size else file.texts()
        try:
            encoder, weights = make_source(recipe.entry, (recipe.checkpoint or [None])[-1], items)
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            raise MasksweepError(
                f"The model {recipe.name} cannot embed the items of {recipe.train.task}: "
                f"{type(error).__name__}: {error}"
            ) from error
        hashed = encoder.blueprint | {"family": as_hashed(encoder.blueprint["family"])}
        digest = hashlib.sha256(pack(weights, hashed)).hexdigest()[:16]
        write_weights(folder, digest, encoder.blueprint, weights)
        facts = {
            "stages": recipe.entry.stages or encoder.stage_names,
            "parameters": sum(parameter.numel() for parameter in encoder.parameters()),
            "maskable": sum(weight.numel() for weight in encoder.maskable().values()),
        }
        return {"digest": digest, "facts": facts}

    def _check_texts(self, folder: RunFolder, use: ModelSource) -> None:
        """A text that is too long for the model would otherwise fail trial after trial."""
        from masksweep.trainables.networks import load_encoder

        encoder = load_encoder(folder, self.digest(use))
        for dataset, split in SETS:
            if found := self._prepared.get(replace(use.train, dataset=dataset, split=split).key):
                encoder.encode(ProblemFile(folder, found["digest"]).texts())

    def _note(self, folder: RunFolder, key: str, prepared: dict[str, Any]) -> None:
        self._prepared[key] = prepared
        folder.write(_INDEX, json.dumps(self._prepared, indent=2).encode())
