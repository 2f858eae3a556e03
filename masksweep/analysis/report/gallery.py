"""Which figures a report has, and their files."""

import base64
import hashlib
import inspect
import io
import re
from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.figure import Figure

from masksweep.analysis import figures, settings, tables
from masksweep.analysis.figures import canvas
from masksweep.analysis.results import Results
from masksweep.core.settings import Range
from masksweep.store.folder import Folder

DIRECTORY = "figures"
DPI = 200
MAX_PIXELS = 16_000  # browsers do not show every image that is taller
# Each figure's heading, and the table without which it would be empty.
OF_EXPERIMENT = {
    figures.deltas: ("Effects by run and base model", "runs"),
    figures.accuracies: ("The four accuracies", "runs"),
    figures.damage: ("Accuracy against the share removed", "damage"),
    figures.grid: ("The search grid", "candidates"),
    figures.scores: ("Score against each searched axis", "candidates"),
    figures.learning_curves: ("Learning curves", "epochs"),
    figures.sparsity: ("Accuracy against sparsity", "candidates"),
    figures.layers: ("Kept weights by layer", "layers"),
    figures.overlap: ("Overlap of masks", "overlap"),
    figures.dissociation: ("What is retained", "circuits"),
    figures.unit_map: ("Where the subnetworks lie", "units"),
    figures.faithfulness: ("Faithfulness against size", "faithfulness"),
}
_OWN_FILE = re.compile(rf"({'|'.join(figures.__all__)})(--[a-z0-9_-]+)?\.(pdf|png)")


@dataclass(frozen=True)
class Picture:
    heading: str
    caption: str
    path: str  # without its suffix
    png: str  # in base 64
    size: tuple[int, int]


class Gallery:
    """Draws figures and writes each as PDF and PNG."""

    def __init__(self, out: Folder) -> None:
        self._out = out
        self._written: set[str] = set()

    def add(
        self, draw: Callable[..., Figure], heading: str, results: Results, *experiment: str
    ) -> Picture:
        name = "--".join([draw.__name__, *map(_file_name, experiment)])
        figure = draw(results, *experiment)
        dpi = min(DPI, MAX_PIXELS / figure.get_figheight())
        png, pdf = io.BytesIO(), io.BytesIO()
        with canvas.style():
            figure.savefig(png, format="png", dpi=dpi)
            figure.savefig(pdf, format="pdf", dpi=dpi, metadata={"CreationDate": None})
        for suffix, content in [("png", png), ("pdf", pdf)]:
            self._out.write(f"{DIRECTORY}/{name}.{suffix}", content.getvalue())
            self._written.add(f"{name}.{suffix}")
        width, height = (figure.get_size_inches() * dpi).astype(int)
        encoded = base64.b64encode(png.getvalue()).decode()
        caption = " ".join((inspect.getdoc(draw) or "").split())
        return Picture(heading, caption, f"{DIRECTORY}/{name}", encoded, (width, height))

    def add_experiment(self, results: Results, task: str, model: str) -> list[Picture]:
        own = tables.narrowed(results, task, model)
        searched = settings.searched_axes(own, task, model)
        trained = [*own.base_models.id.dropna(), *own.candidates.id.dropna()]
        suits = {
            # Neither Optuna's points nor sizes that were found by bisection fill a grid.
            figures.grid: list(searched) != ["keep"]
            and not any(isinstance(axis, Range) for axis in searched.values()),
            figures.scores: bool(searched),
            figures.dissociation: bool(len(own.dissociation)),
            figures.sparsity: own.candidates.score.notna().any(),
            figures.learning_curves: own.epochs.id.isin(trained).any(),
        }
        return [
            self.add(draw, heading, own, task, model)
            for draw, (heading, table) in OF_EXPERIMENT.items()
            if len(getattr(own, table)) and suits.get(draw, True)
        ]

    def remove_stale(self) -> None:
        """Remove an earlier report's figures, and nothing that a user put beside them."""
        for name in self._out.list(DIRECTORY):
            if name not in self._written and _OWN_FILE.fullmatch(name):
                self._out.remove(f"{DIRECTORY}/{name}")


def _file_name(name: str) -> str:
    """Safe on any file system, and different for different names."""
    safe = re.sub(r"[^a-z0-9_]+", "_", name.lower())[:48]
    return safe if safe == name != "" else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
