"""The tables of the current study, rebuilt from its requests and their records."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from masksweep.analysis.resampling import dissociation
from masksweep.analysis.statistics import estimate_effects
from masksweep.store.records import epochs_in
from masksweep.store.schemas import SCHEMAS
from masksweep.study.resolved import Study
from masksweep.sweep.engine.behaviour_tables import behaviour_rows
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.request import Request
from masksweep.sweep.method.steps import STEPS

_BY_SUBROUTINE = {"overlap": "overlap", "damage_curve": "damage"}  # steps whose records hold rows
# Rows are sorted, so that a table does not depend on which trial ended first.
_ORDER = (
    "task model base_model stage subroutine control method repeat mask_start lr mask_init penalty "
    "keep batch_size comparison position order share check measured_on intervention id"
).split()


def build_tables(requests: Iterable[Request], study: Study, inputs: Inputs) -> dict[str, pa.Table]:
    # Both subroutines may ask for one damage curve.
    distinct = {(r.label, r.work.id): r for r in requests if r.record}
    answered = [(request, request.row()) for request in distinct.values()]
    rows = {
        name: [row for request, row in answered if STEPS[request.step].table == name]
        for name in {step.table for step in STEPS.values()}
        if name
    }
    rows["pretraining"] = list({(r["id"], r["model"]): r for r in rows["pretraining"]}.values())
    rows |= {"layers": [], "overlap": [], "damage": [], "checks": []}
    for experiment in study.experiments:
        rows["checks"] += inputs.checks(experiment)
    rows |= behaviour_rows(list(distinct.values()), inputs)
    for request, row in answered:
        assert request.record is not None
        if STEPS[request.step].table == "runs" or (request.step == "sparsify" and request.selected):
            rows["layers"] += [_layer(row, tensor) for tensor in request.record.tensors]
        elif request.step in _BY_SUBROUTINE:
            names = dict(enumerate(request.experiment.subroutines))
            rows[_BY_SUBROUTINE[request.step]] += [
                {**row, **tensor, "subroutine": names.get(tensor["side"])}
                | ({"comparison": "across"} if "across" in row else {})
                for tensor in request.record.tensors
                if "across" not in row or tensor["comparison"] == "within"
            ]
    tables = {name: _sorted_table(name, rows.get(name, [])) for name in SCHEMAS}
    retained = dissociation(tables["measurements"].to_pandas())
    tables["dissociation"] = _sorted_table("dissociation", retained)
    tables["epochs"] = _epochs([request for request, _ in answered])
    effects = estimate_effects(tables["runs"].to_pandas())
    tables["effects"] = pa.Table.from_pandas(effects, SCHEMAS["effects"], preserve_index=False)
    return tables


def _layer(row: dict[str, Any], tensor: dict[str, Any]) -> dict[str, Any]:
    kept, masked = tensor["kept_weights"], tensor["masked_weights"]
    return {**row, **tensor, "kept_share": kept / masked if masked else None}


def _sorted_table(name: str, rows: list[dict[str, Any]]) -> pa.Table:
    table = pa.Table.from_pylist(rows, SCHEMAS[name])
    return table.sort_by([(key, "ascending") for key in _ORDER if key in table.column_names])


def _epochs(requests: list[Request]) -> pa.Table:
    by_id = {r.work.id: r.record.history for r in requests if r.record and r.record.history}
    ids = sorted(by_id)
    counts = np.array([epochs_in(by_id[id]) for id in ids], dtype=np.int64)
    columns = {
        "id": pa.array(ids, pa.string()).take(np.repeat(np.arange(len(ids)), counts)),
        "epoch": pa.array([e for count in counts for e in range(1, count + 1)], pa.int64()),
    }
    for column in SCHEMAS["epochs"]:
        if column.name not in columns:
            values = [
                value
                for id, count in zip(ids, counts, strict=True)
                for value in by_id[id].get(column.name) or repeat(None, count)
            ]
            columns[column.name] = pa.array(values, column.type)
    return pa.table(columns, SCHEMAS["epochs"])
