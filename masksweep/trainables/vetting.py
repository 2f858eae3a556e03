"""Checks of a prepared model against a task's problems, before any trial."""

import itertools
from pathlib import Path

import numpy as np

from masksweep.core.errors import MasksweepError
from masksweep.datasets.own.items import quote
from masksweep.datasets.problems import Dataset
from masksweep.datasets.task import Split
from masksweep.models.checkpoints import are_alike, sketch
from masksweep.store.problem_files import ProblemFile
from masksweep.store.run_folder import RunFolder
from masksweep.trainables.networks import load_encoder, read_weights

# This share of a set's problems may be spoilt by texts that read alike. No accuracy moves by more.
TOLERATED = 0.01


def check_distinct(folder: RunFolder, sources: dict[str, str]) -> None:
    """`sources` has the id of each checkpoint's weights, by its path."""
    sketches = {Path(path): sketch(read_weights(folder, id)[0]) for path, id in sources.items()}
    for first, second in itertools.combinations(sketches, 2):
        if are_alike(sketches[first], sketches[second]):
            raise MasksweepError(
                f"Two of the checkpoints are the same network: {first} and {second}. Counting it "
                "twice would give false intervals. Keep one."
            )


def check_tokens(
    folder: RunFolder, weights: str, model: str, sets: dict[tuple[Dataset, Split], str]
) -> None:
    """Texts must fit the model, and those that differ must differ in what it sees, their tokens."""
    encoder, read = load_encoder(folder, weights), {}
    for key, digest in sets.items():
        file = ProblemFile(folder, digest)
        batch = encoder.encode(texts := file.texts())
        assert batch.lengths is not None
        tokens = [
            each.tobytes() for each in np.split(batch.values.numpy(), np.cumsum(batch.lengths)[:-1])
        ]
        read[key] = [[(tokens[item], texts[item]) for item in problem] for problem in file.index]

    def refuse_if_common(pairs: list[tuple[str, str]], count: int, harm: str, cure: str) -> None:
        if len(pairs) > TOLERATED * count:
            raise MasksweepError(
                f"To the model {model}, {quote(pairs[0][0])} and {quote(pairs[0][1])} are the same "
                f"tokens, so {harm} in {len(pairs)} of {count} problems. Choose a model whose "
                f"tokenizer knows these words and signs, or {cure}."
            )

    for problems in read.values():
        pairs = [(dict(same)[odd[0]], odd[1]) for *same, odd in problems if odd[0] in dict(same)]
        refuse_if_common(pairs, len(problems), "it cannot see the odd one", "remove such texts")
    earlier: dict[bytes, str] = {}
    for split in ("train", "val", "test"):
        own = [problems for (_, each), problems in read.items() if each == split]
        for problems in own:
            pairs = [
                next((earlier[tokens], text) for tokens, text in problem if tokens in earlier)
                for problem in problems
                if any(tokens in earlier for tokens, _ in problem)
            ]
            refuse_if_common(
                pairs,
                len(problems),
                f"an item of the {split} split has leaked",
                "give such texts one `group`",
            )
        earlier |= {
            tokens: text for problems in own for problem in problems for tokens, text in problem
        }
