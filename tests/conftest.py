from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data that may lie beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "published").is_dir():
        pytest.skip("the paper's published results are not beside this checkout")
    return folder


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


def pytest_collection_modifyitems(items):
    """The tests with real clusters are the longest, so they start first."""
    items.sort(key=lambda item: item.path.name not in ("test_cluster.py", "test_local_ray.py"))
