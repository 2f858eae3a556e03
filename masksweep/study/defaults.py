"""The defaults of a study that is not one of the paper's: a search that needs no tuning."""

from typing import Any

from masksweep.core.settings import DataSettings
from masksweep.datasets.catalogue import TaskEntry
from masksweep.masks.methods import METHODS
from masksweep.masks.settings import MaskSettings
from masksweep.models.catalogue import ModelEntry

Sections = dict[str, dict[str, Any]]

# The first sizes, and the most that may follow. "image" is for an image model's single weights.
_SEARCHES = {
    "weight": ([0.05, 0.0125, 0.003, 0.0002], 4),
    "image": ([0.3, 0.1, 0.03], 3),
    "neuron": ([0.6, 0.3, 0.15, 0.05], 3),
    "head": ([0.75, 0.5, 0.25, 0.125], 0),
}
_MOST_PROBLEMS = {"val": 200, "test": 500, "partition_val": 200, "partition_test": 300}


def untuned(given: Sections, task: TaskEntry, model: ModelEntry) -> Sections:
    """Defaults for the data and the base models. What the study gives decides which apply."""
    sizes = DataSettings(**task.defaults.get("data", {}))
    data = {key: min(getattr(sizes, key), most) for key, most in _MOST_PROBLEMS.items()}
    data["mask_train"] = min(given["data"].get("train", sizes.train), 2560)
    base: dict[str, Any] = {"seeds": [0, 1, 2, 3, 4]}
    epochs = given["base"].get("epochs", model.defaults.get("base", {}).get("epochs"))
    if epochs != 0:
        base |= {
            "lr": [1e-4, 4e-4] if model.has_weights else [1e-4, 4e-4, 1.6e-3],
            "stops_early": True,
        }
    if epochs is None and "patience" not in given["base"]:
        # From scratch a loss can rest for 1,400 steps before the second subroutine is learned.
        base |= {"steps_per_epoch": 20, "epochs": 400, "patience": 120, "search_epochs": 5}
    if model.is_given(epochs):
        del base["seeds"]  # there is one base model for each file
    elif "seeds" not in given["base"]:
        base["spare_seeds"] = [5, 6, 7, 8, 9]
    return {"data": {} if task.lengths else data, "base": base}


def steered(given: dict[str, Any], task: TaskEntry) -> dict[str, Any]:
    """Defaults for masks that are brought to a size."""
    masks = MaskSettings(**given)
    if not METHODS[masks.method].is_learned:
        return {}
    # In a text's few steps, a mask for images does not reach the gate at any size.
    takes_images = task.input == "image"
    steps, batch_size = (300, 16) if takes_images else (60, 12)
    sizes, refinements = _SEARCHES[
        "image" if takes_images and masks.unit == "weight" else masks.unit
    ]
    schedule = {} if "epochs" in given else {"steps": steps, "epochs": 5}
    return {
        "penalty": None,
        "keep": sizes,
        "start": ["all"],
        "refinements": 0 if "keep" in given else refinements,
        "batch_size": batch_size,
        "repeats": 2,
        **METHODS[masks.method].steered,
        **schedule,
    }
