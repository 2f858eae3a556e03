"""The data and the starting weights of a study, stored once under digests of their content."""

import hashlib
import json
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from masksweep.datasets.problems import ProblemSet
from masksweep.identity import fingerprint
from masksweep.models.catalogue import MODELS
from masksweep.store.problem_files import ProblemFile, write_problems
from masksweep.store.run_folder import RunFolder

_INDEX = "inputs.json"


@dataclass(frozen=True)
class ModelSource:
    """The recipe for a model's architecture and any pretrained weights."""

    model: str
    train: ProblemSet  # a text model that starts from scratch takes its vocabulary from here

    @property
    def key(self) -> str:
        entry = MODELS[self.model]
        if entry.input == "image":
            return fingerprint(entry.family, entry.arguments, self.train.data.image_size)
        vocabulary = None if "pretrained" in entry.arguments else self.train.key
        return fingerprint(entry.family, entry.arguments, vocabulary)


class Inputs:
    def __init__(self, folder: RunFolder | None) -> None:
        index = folder.read(_INDEX) if folder else None
        self._digests: dict[str, str] = json.loads(index or "{}")
        self.asked: dict[str, ProblemSet | ModelSource] = {}

    def digest(self, recipe: ProblemSet | ModelSource) -> str:
        """Until the recipe is prepared, a stand-in that no finished work can match."""
        key = recipe.key
        self.asked[key] = recipe
        return self._digests.get(key, key)

    @property
    def missing(self) -> list[ProblemSet | ModelSource]:
        return [recipe for key, recipe in self.asked.items() if key not in self._digests]

    def prepare(self, folder: RunFolder, say: Callable[[str], None]) -> None:
        """Build whatever has been asked for. Models go first, because a download can fail."""
        for recipe in sorted(self.missing, key=lambda recipe: isinstance(recipe, ProblemSet)):
            if isinstance(recipe, ModelSource):
                say(f"Preparing the model {recipe.model}")
                self._note(folder, recipe.key, self._write_model(folder, recipe, say))
            else:
                self._problems(folder, recipe, say)

    def _problems(self, folder: RunFolder, recipe: ProblemSet, say: Callable[[str], None]) -> str:
        if recipe.key not in self._digests:
            if (recipe.dataset, recipe.split) == ("base", "train"):
                say(f"Preparing the problems of {recipe.task}")
            self._note(folder, recipe.key, write_problems(folder, recipe.generate()))
        return self._digests[recipe.key]

    def _write_model(
        self, folder: RunFolder, recipe: ModelSource, say: Callable[[str], None]
    ) -> str:
        from masksweep.store.tensor_files import pack  # planning must not wait for torch

        entry, texts = MODELS[recipe.model], []
        if entry.input == "text":
            texts = ProblemFile(folder, self._problems(folder, recipe.train, say)).texts()
        family = pkgutil.resolve_name(entry.family)
        blueprint, weights = family.source(entry.arguments, recipe.train.data, texts)
        content = pack(weights, {**blueprint, "family": entry.family})
        digest = hashlib.sha256(content).hexdigest()[:16]
        folder.write(f"weights/{digest}.safetensors", content)
        return digest

    def _note(self, folder: RunFolder, key: str, digest: str) -> None:
        self._digests[key] = digest
        folder.write(_INDEX, json.dumps(self._digests, indent=2).encode())
