"""What every registered task must do."""

import numpy as np
import pytest

from masksweep.core.settings import DataSettings
from masksweep.datasets.catalogue import TASKS
from masksweep.datasets.own.items import identity
from masksweep.datasets.problems import SETS, ProblemSet, subroutines_of
from masksweep.objectives import OBJECTIVES

SIZES = dict.fromkeys(["train", "val", "test", "partition_val", "partition_test"], 8)


def problems(task, dataset, split, **data):
    settings = DataSettings(**SIZES | {"image_size": 32} | data)
    return list(ProblemSet(task, settings, dataset, split).generate())


def items(problems):
    return [identity(item) for problem in problems for item in problem.items]


@pytest.fixture(scope="module", params=TASKS)
def task(request):
    return request.param, {key: problems(request.param, *key) for key in SETS}


def test_problems_have_the_objectives_items_of_the_tasks_kind(task):
    name, sets = task
    for problem in (problem for each in sets.values() for problem in each):
        assert len(problem.items) == OBJECTIVES[TASKS[name].objective].ITEMS
        assert identity(problem.items[-1]) not in items([problem])[:-1]
        for item in problem.items:
            if TASKS[name].input == "image":
                assert (item.shape, item.dtype) == ((32, 32, 3), np.uint8)
            else:
                assert item.strip()


def test_only_the_needed_subroutine_tells_the_odd_one_apart(task):
    name, sets = task
    for subroutine in subroutines_of(TASKS[name].subroutines):
        for problem in sets[subroutine.mask_task, "train"] + sets[subroutine.target, "test"]:
            assert [cell[subroutine.number] for cell in problem.cells] == [True] * 3 + [False]
        for problem in sets[subroutine.other, "test"]:
            assert all(cell[subroutine.number] for cell in problem.cells)


def test_no_item_crosses_splits(task):
    splits = {}
    for (_, split), each in task[1].items():
        assert all(splits.setdefault(item, split) == split for item in items(each))


def test_a_seed_fixes_the_problems_and_a_larger_set_extends_a_smaller(task):
    name, sets = task
    first = items(sets["base", "train"])
    assert items(problems(name, "base", "train", train=12))[: len(first)] == first
    assert items(problems(name, "base", "train", seed=1)) != first
