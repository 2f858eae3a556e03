"""What the paper published, and how a study departs from its settings."""

from typing import Any

from masksweep.analysis import settings
from masksweep.core.settings import BaseSettings, PretrainSettings
from masksweep.masks.settings import MaskSettings
from masksweep.study.resolved import Experiment

CITATION = (
    "Lepori, Serre and Pavlick, \N{LEFT DOUBLE QUOTATION MARK}Break It Down: Evidence for "
    "Structural Compositionality in Neural Networks\N{RIGHT DOUBLE QUOTATION MARK}, NeurIPS 2023, "
    "arXiv 2301.10884"
)

# Mean (delta_sub, delta_abl) in the results that the authors published with the paper.
_VISION_MODELS = ["resnet50", "wide_resnet50", "resnet50_simclr"]
_VISION = {
    ("inside_contact", "inside"): [(0.74, -0.11), (0.65, 0.02), (0.64, -0.02)],
    ("inside_contact", "contact"): [(0.54, -0.07), (0.72, -0.33), (0.40, -0.34)],
    ("number_contact", "contact"): [(0.54, -0.32), (0.58, -0.49), (0.49, -0.15)],
    ("number_contact", "number"): [(0.56, -0.01), (0.59, -0.02), (0.49, -0.19)],
    ("inside_number", "inside"): [(0.60, -0.19), (0.62, -0.10), (0.49, -0.16)],
    ("inside_number", "number"): [(0.54, -0.12), (0.51, -0.14), (0.38, -0.01)],
}
_LANGUAGE_MODELS = ["bert_small", "bert_small_pretrained"]
_LANGUAGE = {  # singular and plural pooled
    ("subject_verb", "subject"): [(0.51, -0.37), (0.72, -0.48)],
    ("subject_verb", "verb"): [(0.44, -0.13), (0.48, -0.51)],
    ("anaphora", "antecedent"): [(0.35, -0.34), (0.51, -0.51)],
    ("anaphora", "pronoun"): [(0.53, -0.21), (0.59, -0.35)],
}
_MEANS = {
    (task, model, subroutine): means
    for table, models in [(_VISION, _VISION_MODELS), (_LANGUAGE, _LANGUAGE_MODELS)]
    for (task, subroutine), row in table.items()
    for model, means in zip(models, row, strict=True)
}

_SPLITS = ["train", "val", "test", "partition_val", "partition_test"]
_VISION_SIZES = [10_000, 500, 1000, 500, 1000]
_LANGUAGE_SIZES = {
    "subject_verb": [9500, 500, 1000, 300, 300],
    "anaphora": [2500, 200, 200, 200, 200],
}
_BASE: dict[str, Any] = {
    "seeds": [0, 1, 2],
    "lr": [1e-2, 1e-3, 1e-4, 1e-5],
    "batch_size": [32, 64],
    "epochs": 100,
    "gate": 0.9,
    "sparsify": False,
}


def pooled_name(task: str) -> str:
    """The name of a task's singular and plural forms together."""
    return task.removesuffix("_singular").removesuffix("_plural")


def is_language(task: str) -> bool:
    return pooled_name(task) in _LANGUAGE_SIZES


def published_means(task: str, model: str, subroutine: str) -> tuple[float, float] | None:
    """The paper's mean `delta_sub` and `delta_abl`, where it has this task and model."""
    return _MEANS.get((pooled_name(task), model, subroutine))


def stimuli_note(experiment: Experiment) -> str:
    if is_language(experiment.builtin_task):
        return (
            "The sentences follow the paper's constructions in another vocabulary, and none "
            "crosses splits. Many of the paper's test sentences were also trained on."
        )
    if experiment.data.stimuli == "paper":
        return "The images are drawn anew in the paper's manner, with its shortcuts."
    return "The images are drawn without the shortcuts that the paper's have."


def departures(experiment: Experiment) -> list[tuple[str, str, str]]:
    """Each setting that is used here and differs, with its value here and in the paper."""
    ours, theirs = (
        {"base models": len(each.base.seeds), **settings.effective(each)}
        for each in (experiment, _as_in_the_paper(experiment))
    )
    if experiment.data.mask_train is None:  # it follows data.train, which has its own row
        del ours["data.mask_train"]
    return [
        (key, settings.written(value), settings.written(theirs.get(key)))
        for key, value in ours.items()
        if not settings.same(value, theirs.get(key))
    ]


def _as_in_the_paper(experiment: Experiment) -> Experiment:
    language = is_language(experiment.builtin_task)
    sizes = _LANGUAGE_SIZES.get(pooled_name(experiment.builtin_task), _VISION_SIZES)
    images = {} if language else {"image_size": 128, "stimuli": "paper"}
    data = {**dict(zip(_SPLITS, sizes, strict=True)), "mask_train": None, **images}
    return experiment.model_copy(
        update={
            "own_model": None,
            "precision": "float32",
            "data": experiment.data.model_copy(update=data),
            "pretrain": PretrainSettings(seed=experiment.pretrain.seed),
            "base": BaseSettings(**_BASE, patience=30 if language else 75),
            "masks": MaskSettings(early_pruning=False),
        }
    )
