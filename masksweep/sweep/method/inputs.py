"""The data and the starting weights of a study, stored once under digests of their content."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from masksweep.core.errors import MasksweepError
from masksweep.core.identity import fingerprint
from masksweep.datasets import checks
from masksweep.datasets.problems import PARTITIONS, SETS, Dataset, ProblemSet, subroutines_of
from masksweep.datasets.task import Split
from masksweep.models.catalogue import ModelEntry
from masksweep.models.own import file_digest
from masksweep.store.format_1 import as_hashed
from masksweep.store.problem_files import ProblemFile, write_problems
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Experiment
from masksweep.sweep.method.behaviour_inputs import ExampleSource, StockSource

_INDEX = "inputs.json"
_PREPARATION = 2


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
        # A user's model is looked at again when the way of preparing it has changed. Its digest,
        # and so every id, stays the same unless the outcome differs.
        version = [] if entry.stages and not checkpoint else [_PREPARATION]
        return fingerprint(
            as_hashed(entry.family), entry.arguments, depends_on, checkpoint, *version
        )


def source_of(experiment: Experiment, seed: int = 0) -> ModelSource:
    """With several checkpoints, a base model's seed is the number of its own."""
    entry = experiment.model_entry
    checkpoint = entry.checkpoints[seed % len(entry.checkpoints)] if entry.checkpoints else None
    return ModelSource(experiment.model, entry, experiment.problem_set("base", "train"), checkpoint)


Recipe = ProblemSet | ModelSource | StockSource | ExampleSource


def _checked(recipe: ProblemSet) -> str:
    return fingerprint("checks", checks.VERSION, recipe.key)


class Inputs:
    def __init__(self, folder: RunFolder | None, intact: set[str] | None = None) -> None:
        """Whatever is not among the `intact` files is prepared again."""
        index = (folder.read_json(_INDEX) if folder else None) or {}
        self._prepared: dict[str, dict[str, Any]] = {
            key: note
            for key, note in index.items()
            if intact is None or note.get("digest") in intact or "digest" not in note
        }
        self.asked: dict[str, Recipe] = {}
        self._uses: dict[tuple[str, str], ModelSource] = {}

    def digest(self, recipe: Recipe) -> str:
        """Until the recipe is prepared, a stand-in that no finished work can match."""
        key = recipe.key
        if key not in self.asked and isinstance(recipe, ModelSource) and self._has_changed(recipe):
            del self._prepared[key]
        self.asked[key] = recipe
        if isinstance(recipe, ModelSource):
            self._uses[key, recipe.train.key] = recipe
        return self._prepared.get(key, {}).get("digest", key)

    def _has_changed(self, recipe: ModelSource) -> bool:
        """Whether a file that a Python model was seen to read is no longer the same."""
        root = Path(recipe.entry.locations.get("root", ""))
        return any(
            not (file := root / Path(name).expanduser()).is_file() or file_digest(file) != digest
            for name, digest in self._prepared.get(recipe.key, {}).get("files", {}).items()
        )

    def commits(self) -> dict[str, str]:
        """The commit of each hub model."""
        found = {use.name: self._prepared[use.key].get("commit") for use in self._uses.values()}
        stock = (recipe for recipe in self.asked.values() if isinstance(recipe, StockSource))
        found |= {each.experiment.model: self._prepared[each.key]["commit"] for each in stock}
        return {name: commit for name, commit in found.items() if commit}

    def note(self, key: str) -> dict[str, Any]:
        """What was found on preparing a recipe, or nothing before that."""
        return self._prepared.get(key, {})

    def groups(self, recipe: ProblemSet) -> list[list[int]]:
        """For each problem of a test partition, the groups of its items."""
        return self.note(_checked(recipe)).get("groups", [])

    def entry(self, recipe: ModelSource) -> ModelEntry:
        """With its stages and sizes, which for a user's model are known once it is prepared."""
        return replace(recipe.entry, **self._prepared.get(recipe.key, {}).get("facts", {}))

    def checks(self, experiment: Experiment) -> Iterator[dict[str, Any]]:
        """Its rows of the `checks` table."""
        for subroutine in [] if experiment.circuits else subroutines_of(experiment.subroutines):
            place = {
                "task": experiment.task,
                "model": experiment.model,
                "subroutine": subroutine.name,
            }
            own, other = (
                self.note(_checked(experiment.problem_set(d, "test")))
                for d in (subroutine.target, subroutine.other)
            )
            if own and other:
                yield from (place | row for row in checks.findings(own, other, subroutine.name))

    def prepare(self, folder: RunFolder, say: Callable[[str], None]) -> None:
        """Build whatever has been asked for. Models go first, because a download can fail."""
        missing = [recipe for key, recipe in self.asked.items() if key not in self._prepared]
        for recipe in sorted(
            missing, key=lambda recipe: isinstance(recipe, ProblemSet | ExampleSource)
        ):
            if isinstance(recipe, ModelSource):
                say(f"Preparing the model {recipe.name}")
                self._note(folder, recipe.key, self._write_model(folder, recipe, say))
            elif isinstance(recipe, StockSource):
                say(f"Preparing the model {recipe.experiment.model}")
                self._note(folder, recipe.key, recipe.prepare(folder))
            elif isinstance(recipe, ExampleSource):
                self._note(folder, recipe.key, recipe.prepare(folder, self.digest(recipe.model)))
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
        by_task: dict[tuple[str, str], list[ModelSource]] = defaultdict(list)
        for use in self._uses.values():
            by_task[use.name, use.train.key].append(use)
        for uses in by_task.values():
            sets = (replace(uses[0].train, dataset=dataset, split=split) for dataset, split in SETS)
            digests = {
                (s.dataset, s.split): self._prepared[s.key]["digest"]
                for s in sets
                if s.key in self._prepared
            }
            sources = {
                use.checkpoint[1] if use.checkpoint else "": self.digest(use) for use in uses
            }
            if (
                key := fingerprint("fits", sorted(sources.values()), list(digests.values()))
            ) not in self._prepared:
                self._check_model(folder, uses[0], sources, digests)
                self._note(folder, key, {})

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
        except MasksweepError:
            raise
        except Exception as error:  # a model of anyone's making can raise anything
            raise MasksweepError(
                f"The model {recipe.name} cannot embed the items of {recipe.train.task}: "
                f"{type(error).__name__}: {error}. If it needs more than the items as input, "
                "wrap it in a module of your own, under `python`."
            ) from error
        commit = encoder.blueprint.pop("commit", None)
        hashed = encoder.blueprint | {"family": as_hashed(encoder.blueprint["family"])}
        hashed.pop("shortcuts", None)  # they change no result
        digest = hashlib.sha256(pack(weights, hashed, seal=False)).hexdigest()[:16]
        write_weights(folder, digest, encoder.blueprint, weights)
        facts = {
            "stages": recipe.entry.stages or encoder.stage_names,
            "parameters": sum(parameter.numel() for parameter in encoder.parameters()),
            "maskable": sum(weight.numel() for weight in encoder.maskable().values()),
        }
        return {
            "digest": digest,
            "facts": facts,
            "commit": commit,
            "files": encoder.blueprint.get("files", {}),
        }

    @staticmethod
    def _check_model(
        folder: RunFolder,
        use: ModelSource,
        sources: dict[str, str],
        sets: dict[tuple[Dataset, Split], str],
    ) -> None:
        if len(sources) > 1:
            from masksweep.trainables.vetting import check_distinct

            check_distinct(folder, sources)
        if use.entry.input == "text" and (use.train.own or not use.entry.stages):
            from masksweep.trainables.vetting import check_tokens

            check_tokens(folder, next(iter(sources.values())), use.name, sets)

    def _note(self, folder: RunFolder, key: str, prepared: dict[str, Any]) -> None:
        self._prepared[key] = prepared
        folder.write_json(_INDEX, self._prepared)
