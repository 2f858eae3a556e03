"""The Arrow schema of every table. docs/tables.md defines the columns."""

import pyarrow as pa

TEXT, WHOLE, REAL, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()

_EXPERIMENT = {"task": TEXT, "model": TEXT}
_BASE_MODEL = {**_EXPERIMENT, "base_model": WHOLE}
_OUTCOME = {"status": TEXT, "reason": TEXT, "epochs_run": WHOLE, "epochs": WHOLE, "seconds": REAL}
_WEIGHTS = {"kept_weights": WHOLE, "masked_weights": WHOLE}
_MASK_TRIAL = {
    "id": TEXT,
    **_BASE_MODEL,
    "subroutine": TEXT,
    "lr": REAL,
    "mask_init": REAL,
    "mask_start": TEXT,
    "penalty": REAL,
    "method": TEXT,
    "unit": TEXT,
    "keep": REAL,
    "ablation": TEXT,
    **_OUTCOME,
    "subroutine_acc": REAL,
    "sub_target_acc": REAL,
    "sub_other_acc": REAL,
    "abl_target_acc": REAL,
    "abl_other_acc": REAL,
    **_WEIGHTS,
}

_COLUMNS = {
    "base_models": {
        "id": TEXT,
        **_BASE_MODEL,
        "stage": TEXT,  # "base", or "sparsify" for a whole-network mask on the base task
        "lr": REAL,
        "batch_size": WHOLE,
        "mask_init": REAL,
        "penalty": REAL,
        "keep": REAL,
        **_OUTCOME,
        "selected": FLAG,  # the one row of this base model whose weights masks are searched on
        "val_loss": REAL,
        "val_acc": REAL,
        "test_acc": REAL,
        "subroutine_a": TEXT,
        "subroutine_b": TEXT,
        "partition_a_val_acc": REAL,
        "partition_b_val_acc": REAL,
        "partition_a_test_acc": REAL,
        "partition_b_test_acc": REAL,
        **_WEIGHTS,
    },
    "pretraining": {"id": TEXT, "model": TEXT, **_OUTCOME, "val_acc": REAL},
    "candidates": {**_MASK_TRIAL, "score": REAL, "selected": FLAG},
    "runs": {
        **_MASK_TRIAL,
        "control": TEXT,
        "repeat": WHOLE,
        "delta_sub": REAL,
        "delta_abl": REAL,
    },
    "epochs": {
        "id": TEXT,
        "epoch": WHOLE,
        "temperature": REAL,
        "loss": REAL,
        "hard_acc": REAL,
        "soft_acc": REAL,
        "kept_weights": WHOLE,
        "val_loss": REAL,
        "val_acc": REAL,
        "train_seconds": REAL,
    },
    "layers": {
        "id": TEXT,
        **_BASE_MODEL,
        "subroutine": TEXT,  # empty for a sparse base model's own mask
        "control": TEXT,
        "repeat": WHOLE,
        "tensor": TEXT,
        "position": WHOLE,  # the tensor's place among all that the model can mask
        **_WEIGHTS,
        "kept_share": REAL,
    },
    "overlap": {
        **_BASE_MODEL,
        "comparison": TEXT,  # "within" one subroutine's repeats, or "between" the subroutines
        "subroutine": TEXT,  # empty for "between"
        "tensor": TEXT,
        "position": WHOLE,
        "masks": WHOLE,
        "intersection": WHOLE,
        "union": WHOLE,
        "iou": REAL,
        "chance_iou": REAL,
    },
    "damage": {
        **_BASE_MODEL,
        "mask_start": TEXT,
        "share": REAL,
        "subroutine": TEXT,
        "accuracy": REAL,
    },
    "checks": {
        **_EXPERIMENT,
        "subroutine": TEXT,
        "kind": TEXT,
        "check": TEXT,
        "value": REAL,
        "flagged": FLAG,
        "undoes": FLAG,
        "message": TEXT,
    },
    "effects": {
        **_EXPERIMENT,
        "subroutine": TEXT,
        "effect": TEXT,
        "n_obs": WHOLE,
        "n_clusters": WHOLE,
        "estimate": REAL,
        "std_error": REAL,
        "ci_low": REAL,
        "ci_high": REAL,
        "p_value": REAL,
        "p_value_paper": REAL,
        "p_value_welch": REAL,
    },
}

SCHEMAS: dict[str, pa.Schema] = {name: pa.schema(columns) for name, columns in _COLUMNS.items()}
