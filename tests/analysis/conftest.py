import pandas as pd
import pytest

from masksweep.analysis import results_from_tables
from tests.analysis.simulated import MAGNITUDE, RANGES, simulate


@pytest.fixture(scope="session")
def modular():
    """A finished study of one task and model. Tests change copies of it."""
    return simulate()


@pytest.fixture(scope="session")
def searched():
    """Ranges of init and penalty, with every control."""
    controls = ["random_network", "random_mask", "complement_mask", "random_damage"]
    return simulate(masks=RANGES, tensors=2, controls=controls)


@pytest.fixture(scope="session")
def magnitude():
    return simulate(masks=MAGNITUDE, tensors=2)


@pytest.fixture(scope="session")
def language():
    """Singular and plural, each from scratch and pretrained."""
    tasks = ["subject_verb_singular", "subject_verb_plural"]
    return simulate(tasks, ["bert_small", "bert_small_pretrained"], tensors=2)


@pytest.fixture(scope="session")
def published(shared):
    names = ["candidates", "runs"]
    return results_from_tables(*(pd.read_csv(shared / f"published/{name}.csv") for name in names))
