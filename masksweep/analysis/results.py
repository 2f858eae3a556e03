"""A run folder, opened for reading."""

import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from masksweep.analysis.circuit import Circuit
from masksweep.analysis.selection import COMPLETED
from masksweep.analysis.wording import counted
from masksweep.core import user_code
from masksweep.core.errors import MasksweepError
from masksweep.store.lease import is_leased
from masksweep.store.mask_files import read_mask
from masksweep.store.progress import Progress
from masksweep.store.run_folder import RunFolder
from masksweep.store.schemas import SCHEMAS
from masksweep.study import document
from masksweep.study.resolved import Study
from masksweep.study.stored import read_study

if TYPE_CHECKING:
    from masksweep.models.encoder import Encoder


Code = str | os.PathLike[str] | None  # the folder of a Python model's code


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
        return (
            f"Results({self.location!r}: "
            f"{counted(len(self.circuits), 'behaviour') if len(self.circuits) else sizes})"
        )

    def _repr_html_(self) -> str:
        from masksweep.analysis.exporting import verdict_table

        return verdict_table(self, "html")

    def mask(self, id: str) -> dict[str, np.ndarray]:
        """For each masked weight, which of its values a candidate or a run keeps."""
        self._row(id)
        return read_mask(self._folder, id)

    def kept_by(self, id: str, unit: str, code: Code = None) -> pd.DataFrame:
        """The weights that a mask keeps of each "head" or each "neuron", in each matrix."""
        from masksweep.masks.units import kept_by

        return pd.DataFrame(kept_by(self.base_model(id, code), self.mask(id), unit))

    def base_model(self, id: str, code: Code = None) -> "Encoder":
        """The intact network of a base model, or the one that a candidate or a run masks."""
        from masksweep.trainables.networks import intact  # reading tables needs no torch

        rows = self.base_models[self.base_models.id == id]
        if rows.empty:
            self._row(id)
        elif not rows.status.isin(COMPLETED).any():
            raise MasksweepError(
                f"The base model {id} has no weights: it is {rows.status.iloc[0]}."
            )
        with user_code.trusting(None if code is None else Path(code)):
            return intact(self._folder, id, rows.stage.iloc[0] if len(rows) else None)

    def circuit(
        self, subroutine: str, task: str | None = None, model: str | None = None
    ) -> Circuit:
        """The subnetwork of a behaviour. `task` and `model` are needed where there are several."""
        return Circuit.of(self._folder, self.circuits, self.units, subroutine, task, model)

    @property
    def _folder(self) -> RunFolder:
        if self.location is None:
            raise MasksweepError("These tables have no run folder. Open one with masksweep.load.")
        return RunFolder(self.location)

    def subnetwork(self, id: str, code: Code = None) -> "Encoder":
        """A candidate's or a run's subnetwork, as a torch module that embeds a list of items.

        A model written in Python is built only if `code` gives the folder of its study file.
        """
        self._row(id)
        return self._restore(id, None, code)

    def ablated(self, id: str, code: Code = None) -> "Encoder":
        """The model without that subnetwork, ablated as in the tables."""
        return self._restore(id, self._row(id).ablation, code)

    def _row(self, id: str) -> pd.Series:
        for table in (self.runs, self.candidates):
            for _, row in table[table.id == id].iterrows():
                if pd.isna(row.abl_target_acc):
                    raise MasksweepError(f"The trial {id} has no mask: it is {row.status}.")
                return row
        raise MasksweepError(f"There is no trial {id!r}. Take an id from `runs` or `candidates`.")

    def _restore(self, id: str, ablation: str | None, code: Code) -> "Encoder":
        from masksweep.trainables.networks import restore

        with user_code.trusting(None if code is None else Path(code)):
            return restore(self._folder, id, ablation)


def load(out: str | os.PathLike[str]) -> Results:
    """Open a run folder, finished or not. A study file stands for its default folder."""
    if str(out).endswith((".yaml", ".yml")) and Path(out).is_file():
        content = document.parse(Path(out).read_bytes(), str(out))
        out = f"runs/{(isinstance(content, dict) and content.get('name')) or Path(out).stem}"
    folder = RunFolder(out)
    study, progress = read_study(folder), folder.read_progress()
    if progress.state == "running" and not is_leased(folder):
        killed: dict[str, object] = {"state": "stopped", "running": [], "seconds_left": None}
        progress = progress.model_copy(update=killed)
    tables = {name: folder.read_table(name).to_pandas() for name in SCHEMAS}
    return Results(**tables, study=study, progress=progress, location=folder.location)
