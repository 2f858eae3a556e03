"""The rows of the tables that describe one network: its behaviours, or its problems' scores."""

from collections import defaultdict
from typing import Any

from masksweep.datasets.checks import MOST_PROBLEMS
from masksweep.datasets.problems import subroutines_of
from masksweep.objectives import OBJECTIVES
from masksweep.study.behaviours import ablation_of
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.request import Request

Rows = dict[str, list[dict[str, Any]]]


def behaviour_rows(requests: list[Request], inputs: Inputs) -> Rows:
    rows: Rows = defaultdict(list)
    circuits: dict[tuple, dict[str, Any]] = defaultdict(dict)
    for request in requests:
        assert request.record is not None
        experiment, found = request.experiment, request.record.tensors
        place = {"task": experiment.task, "model": experiment.model, **request.labels}
        if request.step == "problem_scores":
            rows["measurements"] += _problem_scores(request, place, inputs)
        if not experiment.circuits:
            continue
        name = place["subroutine"]
        circuit = circuits[experiment.task, experiment.model, name]
        if request.step == "intact":
            rows["examples"] += [place | row for row in sorted(found, key=lambda row: row["row"])]
            rows["measurements"] += _ends(place, found)
            circuit |= place | _standing(request) | {"unit": experiment.circuits.unit}
            circuit["ablation"] = ablation_of(experiment.task_entry, name, experiment.circuits)
        elif not request.finished:
            circuit |= {"status": "failed", "reason": request.record.reason}
        elif request.step == "sizes":
            rows["sizes"] += [
                place | row | {"selected": row["keep"] == request.chosen_share} for row in found
            ]
            circuit |= {"method": place["method"]} if request.chosen_share else {}
        elif request.step == "intervention":
            rows["measurements"] += [
                place | row | {"measured_on": request.measured_on[row["on"]]} for row in found
            ]
        elif request.step == "faithfulness":
            for row in found:
                if "intervention" in row:
                    rows["measurements"].append(place | row | {"measured_on": name})
                else:
                    rows["faithfulness"].append(place | row)
        elif request.step == "units":
            circuit |= {"id": request.work.id, "repeat": place.get("repeat"), **request.metrics}
            for columns in found:
                lists = {key: value for key, value in columns.items() if key != "method"}
                rows["units"] += [
                    place | {"method": columns["method"]} | dict(zip(lists, values, strict=True))
                    for values in zip(*lists.values(), strict=True)
                ]
    key = ("task", "model", "subroutine", "control", "repeat", "intervention", "measured_on")
    # Every repeat of one network measures the intact model again.
    rows["measurements"] = list(
        {tuple(map(row.get, key)): row for row in rows["measurements"]}.values()
    )
    return rows | {"circuits": list(circuits.values())}


def _standing(intact: Request) -> dict[str, Any]:
    status, reason = intact.verdict()
    accuracy = intact.metrics.get("val_acc")
    if status == "below_gate":
        reason = (
            f"it is right on {accuracy:.0%} of the examples, and base.gate asks for "
            f"{intact.gate[1]:.0%}"
        )
    elif status == "passed" and not intact.metrics["is_apart"]:
        status = "below_gate"
        reason = "its metric is no higher than on the counterfactuals, or than chance"
    return {"status": status, "reason": reason, "accuracy": accuracy}


def _ends(place: dict[str, Any], examples: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """What 1 and 0 stand for on the scale of what is retained."""
    test = [row for row in examples if row["split"] == "test" and row["used"]]
    where = place | {"measured_on": place["subroutine"], "groups": [[row["group"]] for row in test]}
    return [
        where | {"intervention": name, "values": [row[column] or 0 for row in test]}
        for name, column in (("intact", "clean"), ("baseline", "counterfactual"))
        if test
    ]


def _problem_scores(
    request: Request, place: dict[str, Any], inputs: Inputs
) -> list[dict[str, Any]]:
    assert request.record is not None
    experiment, rows = request.experiment, []
    for found in request.record.tensors:
        on = subroutines_of(experiment.subroutines)[found["on"]]
        row = place | found | {"measured_on": on.name, "values": found["values"][:MOST_PROBLEMS]}
        if found["intervention"] != "intact":
            rows.append(row)
        else:
            groups = inputs.groups(experiment.problem_set(on.target, "test"))
            row |= {"control": None, "repeat": None, "subroutine": on.name, "groups": groups}
            chance = OBJECTIVES[experiment.task_entry.objective].CHANCE
            rows += [row, row | {"intervention": "baseline", "values": [chance] * len(groups)}]
    return rows
