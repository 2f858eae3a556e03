import pytest

from tests.studies import run_here
from tests.sweep.processes import LONGER


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    results = run_here(LONGER, tmp_path_factory.mktemp("undisturbed"))
    assert {"passed", "pruned"} <= set(results.candidates.status)
    return results
