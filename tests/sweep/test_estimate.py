"""How long a study will take."""

import re
from dataclasses import replace

import pytest

from masksweep.store.records import Record
from masksweep.study.loading import load_study
from masksweep.sweep.engine.timing import Timing, size
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.plan import Forecast
from tests.studies import PLANTED, changed
from tests.sweep.processes import finish, start, write_study


def searches(**masks):
    study = load_study(changed(PLANTED, masks={"start": ["all", "last"], **masks}))
    requests = Forecast.of(study, Inputs(None), {}).to_do["search"]
    return {request.labels["mask_start"]: request for request in requests}


def test_a_trial_is_expected_to_go_as_fast_as_its_kind():
    short, long, timing = searches(epochs=100), searches(epochs=1000), Timing()
    timing.observe(short["all"], 8, size(short["all"]))
    assert timing.seconds(short["last"]) == pytest.approx(8)  # for want of anything more alike
    timing.observe(short["last"], 2, size(short["last"]))
    assert [timing.seconds(short[start]) for start in ("all", "last")] == pytest.approx([8, 2])
    assert timing.seconds(long["all"]) == pytest.approx(80, rel=0.01)


def test_plan_estimates_time_and_memory_and_writes_nothing(tmp_path):
    study = write_study(tmp_path, PLANTED)
    output = finish(start("plan", study, "--time", cwd=tmp_path))
    assert re.search(r"Time: about [\d.]+ (seconds|minutes) with \d+ trials at once", output)
    assert re.search(r"Memory: about [\d.,]+ [MG]B for each worker", output)
    assert list(tmp_path.iterdir()) == [study]


def test_nothing_is_said_of_a_kind_before_it_is_seen_and_base_models_stop_early():
    to_do = Forecast.of(load_study("quickstart"), Inputs(None), {}).to_do
    base, timing = to_do["base"][-1], Timing()
    timing.observe(base, 2, size(base, 1))
    assert timing.seconds(base) is None  # it may take any of its 400 epochs
    timing.observe_ended(
        replace(base, record=Record("finished", history={"loss": [0] * 4}, seconds=9))
    )
    assert timing.seconds(base) == pytest.approx(9, rel=0.2)
    assert timing.seconds(to_do["search"][0]) is None
