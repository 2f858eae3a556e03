"""A run folder, opened for reading."""

import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from masksweep.core import user_code
from masksweep.core.errors import MasksweepError
from masksweep.store.lease import is_leased
from masksweep.store.progress import Progress
from masksweep.store.run_folder import RunFolder
from masksweep.store.schemas import SCHEMAS
from masksweep.study.resolved import Study
from masksweep.study.stored import read_study

if TYPE_CHECKING:
    from masksweep.models.encoder import Encoder


def _empty(table: str) -> pd.DataFrame:
    return SCHEMAS[table].empty_table().to_pandas()


@dataclass(frozen=True, repr=False)
class Results:
    """The tables of a study, as DataFrames with the columns of docs/tables.md."""

    base_models: pd.DataFrame
    pretraining: pd.DataFrame
    candidates: pd.DataFrame
    runs: pd.DataFrame
    epochs: pd.DataFrame
    layers: pd.DataFrame
    overlap: pd.DataFrame
    effects: pd.DataFrame
    damage: pd.DataFrame = field(default_factory=partial(_empty, "damage"))
    checks: pd.DataFrame = field(default_factory=partial(_empty, "checks"))
    examples: pd.DataFrame = field(default_factory=partial(_empty, "examples"))
    circuits: pd.DataFrame = field(default_factory=partial(_empty, "circuits"))
    sizes: pd.DataFrame = field(default_factory=partial(_empty, "sizes"))
    units: pd.DataFrame = field(default_factory=partial(_empty, "units"))
    faithfulness: pd.DataFrame = field(default_factory=partial(_empty, "faithfulness"))
    measurements: pd.DataFrame = field(default_factory=partial(_empty, "measurements"))
    dissociation: pd.DataFrame = field(default_factory=partial(_empty, "dissociation"))
    # These are absent where the tables did not come from a run folder.
    study: Study | None = None
    progress: Progress | None = None
    location: str | None = None

    def __repr__(self) -> str:
        sizes = f"{len(self.candidates):,} candidates, {len(self.runs):,} runs"
        return f"Results({self.location!r}: {sizes})"

    def subnetwork(self, id: str, code: str | os.PathLike[str] | None = None) -> "Encoder":
        """A candidate's or a run's subnetwork, as a torch module that embeds a list of items.

        A model written in Python is built only if `code` gives the folder of its study file.
        """
        self._row(id)
        return self._restore(id, None, code)

    def ablated(self, id: str, code: str | os.PathLike[str] | None = None) -> "Encoder":
        """The model without that subnetwork, ablated as in the tables."""
        return self._restore(id, self._row(id).ablation, code)

    def _row(self, id: str) -> pd.Series:
        for table in (self.runs, self.candidates):
            for _, row in table[table.id == id].iterrows():
                if pd.isna(row.abl_target_acc):
                    raise MasksweepError(f"The trial {id} has no mask: it is {row.status}.")
                return row
        raise MasksweepError(f"There is no trial {id!r}. Take an id from `runs` or `candidates`.")

    def _restore(
        self, id: str, ablation: str | None, code: str | os.PathLike[str] | None
    ) -> "Encoder":
        if self.location is None:
            raise MasksweepError("These tables have no run folder. Open one with masksweep.load.")
        from masksweep.trainables.networks import restore  # reading tables needs no torch

        with user_code.trusting(None if code is None else Path(code)):
            return restore(RunFolder(self.location), id, ablation)


def load(out: str | os.PathLike[str]) -> Results:
    """Open a run folder, finished or not."""
    folder = RunFolder(out)
    study, progress = read_study(folder), folder.read_progress()
    if progress.state == "running" and not is_leased(folder):
        killed: dict[str, object] = {"state": "stopped", "running": [], "seconds_left": None}
        progress = progress.model_copy(update=killed)
    tables = {name: folder.read_table(name).to_pandas() for name in SCHEMAS}
    return Results(**tables, study=study, progress=progress, location=folder.location)
