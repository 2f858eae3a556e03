"""Adding the spare base models, where the first ones leave a verdict open."""

from collections.abc import Mapping

from masksweep.analysis.results import Results
from masksweep.analysis.rule import TOO_FEW
from masksweep.analysis.verdict import verdicts
from masksweep.store.records import Record
from masksweep.study.resolved import Experiment, Study
from masksweep.sweep.engine.tables import build_tables
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.plan import Plan


def with_needed_spares(study: Study, inputs: Inputs, records: Mapping[str, Record]) -> Study:
    """The study as it goes on from these records. Only finished verdicts decide that."""
    if not any(experiment.base.unused_seeds for experiment in study.experiments):
        return study
    if not (plan := Plan(study, inputs, records)).complete:
        return study
    tables = build_tables(plan.requests, study, inputs)
    answers = verdicts(Results(**{name: t.to_pandas() for name, t in tables.items()}, study=study))
    undecided = {
        (row.task, row.model)
        for row in answers.itertuples()
        if row.verdict == TOO_FEW and not row.provisional
    }
    experiments = [
        _with_spares(each) if (each.task, each.model) in undecided else each
        for each in study.experiments
    ]
    return study.model_copy(update={"experiments": experiments})


def _with_spares(experiment: Experiment) -> Experiment:
    base = experiment.base
    larger = base.model_copy(update={"seeds": base.seeds + base.unused_seeds})
    return experiment.model_copy(update={"base": larger})
