"""What is measured of a stored mask, beyond what its own trial has measured."""

from masksweep.core.work import EvaluationWork, MaskingWork
from masksweep.sweep.method.context import Branch, Context, shared
from masksweep.sweep.method.request import Request


def measured(context: Context, requests: list[Request]) -> Branch:
    """Wait for these, and then measure the study's ablation where a record lacks it."""
    yield requests
    for request in requests:
        work = request.work
        if not (request.finished and isinstance(work, MaskingWork)):
            continue
        if work.measure_ablated.keys() - request.metrics.keys():
            evaluation = EvaluationWork(
                **shared(work, "weights", "objective", "sparse_mask", "start"),
                mask=work.id,
                ablation=context.experiment.masks.ablation,
                measure=work.measure_ablated,
            )
            request.evaluation = Request(
                "evaluation", context.experiment, evaluation, request.labels
            )
    yield [request.evaluation for request in requests if request.evaluation]
    if context.experiment.studies_one_network:
        yield [
            _problem_scores(context, r)
            for r in requests
            if r.finished and r.labels.get("control", "random") != "random"
        ]


def _problem_scores(context: Context, run: Request) -> Request:
    """One network's intervals come from resampling problems, so each one's score is needed."""
    work = EvaluationWork(
        **shared(run.work, "weights", "objective", "sparse_mask", "start"),
        mask=run.work.id,
        ablation=context.experiment.masks.ablation,
        measure={
            str(each.number): context.data(each.target, "test") for each in context.subroutines
        },
        interventions=("intact", "keep", "remove") if run.step == "repeat" else ("remove",),
    )
    return Request("problem_scores", context.experiment, work, run.labels)
