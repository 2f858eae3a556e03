"""Each kind of flag with its advice, in the settings that the study at hand can take."""

from masksweep.masks.methods import METHODS
from masksweep.study.resolved import Experiment

# Each kind's heading and advice, the gravest first. `levers` fills in the braces.
KINDS = {
    "failed": (
        "Trials failed",
        "A winner chosen beside a failed candidate is provisional. Fix the error and run the same "
        "command again, which retries only what failed.",
    ),
    "weak_base_model": (
        "A base model does the task poorly",
        "Training a mask can make a skill that the model lacks. Raise base.gate. {better_base}",
    ),
    "shortcut": (
        "The data has a shortcut",
        "A mask may have found that cue in place of the subroutine. Balance the cue across the "
        "labels, and check with `masksweep data`.",
    ),
    "margin": (
        "The images' margins are a shortcut",
        "The model sees the white margin around an image that is not square. Crop the images to "
        "one shape.",
    ),
    "small_test": (
        "The test split is very small",
        "Every base model is measured on the same few items, so the intervals do not show how "
        "much that matters. Add items or groups.",
    ),
    "unchecked_data": (
        "The data has not been checked",
        "Follow 'To upgrade' in the changelog, and run the study again. That adds the checks and "
        "any missing control, and trains nothing.",
    ),
    "base_below_gate": (
        "A base model missed its gate",
        "It is left out of every effect. {better_base}",
    ),
    "one_subroutine": (
        "A base model learned mainly one subroutine",
        "An ablation cannot take away, or spare, what was never learned. Raise base.gate. "
        "{better_base}",
    ),
    "no_winner": (
        "No candidate passed the gate",
        "The effects cover only base models with a winner. {denser}",
    ),
    "frozen_stages_suffice": (
        "The frozen stages already do the job",
        "A mask from there on has nothing to find. Give masks.start an earlier stage.",
    ),
    "empty_mask": ("A mask is empty", "Removing no weights tests nothing. {denser}"),
    "full_mask": ("A mask keeps every weight", "The subnetwork is the whole model. {sparser}"),
    "not_borne_out": (
        "The repeats did not bear out the winners",
        "A winner may have been lucky. The verdict rests on the repeats. {steadier}",
    ),
    "repeat_below_gate": (
        "A repeat missed the gate on test data",
        "It stays in the effects, though its subnetwork does not compute the subroutine well. "
        "{steadier}",
    ),
    "diverged": (
        "Trials diverged",
        "They are left out of selection and of the effects. Lower that step's lr.",
    ),
    "few_base_models": (
        "Fewer than three base models",
        "Intervals are absent or very wide. {more_models}",
    ),
    "no_control": (
        "No control has a result",
        "Nothing shows that the ablation effect comes from training. Leave `controls` out of the "
        "study file, and let the study finish.",
    ),
    "control_below_gate": (
        "A random-network control missed the gate",
        "Such a mask does not compute the subroutine, so no verdict counts it as beaten. Nothing "
        "needs to change.",
    ),
    "small_complement": (
        "A complement mask is smaller than its subnetwork",
        "Where a subnetwork holds over half of a tensor, too few weights are left to match it. "
        "Rest the comparison on the other controls.",
    ),
    "grid_edge": (
        "A winner lies at the edge of the search",
        "A better mask may lie beyond it, which matters most where the verdict is not modular. "
        "Extend the axis past that edge: a grid trains only its new candidates, and a search with "
        "a range starts anew.",
    ),
}


def levers(experiment: Experiment | None) -> dict[str, str]:
    """The sentence for each kind of change. Without a study, the paper's settings are assumed."""
    found = {
        "denser": "Lower masks.penalty, or raise masks.init or masks.epochs.",
        "sparser": "Raise masks.penalty, masks.lr or masks.epochs.",
        "steadier": "Raise masks.epochs, or data.val in case the winner passed by luck.",
        "better_base": "Raise base.epochs, base.patience or data.train, or try another base.lr.",
        "more_models": "Add seeds to base.seeds; finished work is reused.",
    }
    if experiment is None:
        return found
    masks, model = experiment.masks, experiment.model_entry
    if "keep" in masks.axes:
        found["denser"] = "Add higher values to masks.keep."
        found["sparser"] = "Add lower values to masks.keep."
    if not METHODS[masks.method].is_learned:
        found["steadier"] = "Raise data.val, in case the winner passed by luck."
    elif masks.steps:
        found["steadier"] = "Raise masks.steps, or data.val in case the winner passed by luck."
    if experiment.base.steps_per_epoch:
        found["better_base"] = "Raise base.steps_per_epoch or data.train, or try another base.lr."
    if not experiment.base.epochs:
        found["better_base"] = "Give base.epochs, so that the model is trained on the task."
        if model.has_weights:
            found["more_models"] = "Give a checkpoint of each of several training runs."
    if len(model.checkpoints) > 1:
        found["more_models"] = "Give the checkpoints of more training runs."
    return found
