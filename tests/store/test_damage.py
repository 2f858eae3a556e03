"""A damaged file is noticed, and only what it held is made again."""

import shutil
from pathlib import Path

import pytest

import masksweep
from masksweep.store.run_folder import RunFolder
from tests.studies import PLANTED, assert_same_results, run_here


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run_here(PLANTED, tmp_path_factory.mktemp("finished"))


def zero_a_block(content):
    return content[: len(content) // 2] + bytes(40) + content[len(content) // 2 + 40 :]


@pytest.mark.parametrize(
    "damage", [zero_a_block, lambda content: content[:-20], lambda _: b"", None]
)
@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("weights/{base}.safetensors", 1),
        ("masks/{run}.safetensors", 1),
        ("records/{run}.json", 1),
        ("data/*", 0),
        ("inputs.json", 0),
        ("tables/runs.parquet", 0),
        ("progress.json", 0),
    ],
)
def test_running_again_mends_it(finished, tmp_path, name, trained, damage):
    out = shutil.copytree(finished.location, tmp_path / "run")
    file = min(out.glob(name.format(base=finished.base_models.id[0], run=finished.runs.id[0])))
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(masksweep.MasksweepError, match=r"missing or damaged\. Run the study again"):
        RunFolder(out).require(str(file.relative_to(out)))
    again = run_here(PLANTED, out)
    assert again.progress.trained == trained
    assert_same_results(again, finished)


def test_what_was_measured_on_lost_weights_runs_again_if_they_come_back_different(
    finished, tmp_path, monkeypatch
):
    out = shutil.copytree(finished.location, tmp_path / "run")
    Path(out, f"weights/{finished.base_models.id[0]}.safetensors").unlink()
    monkeypatch.setattr("masksweep.models.planted._FAINT", 0.003)  # as a GPU's rounding would
    trained = run_here(PLANTED, out).progress.trained
    assert trained >= 1 + len(finished.candidates) + len(finished.runs.query("control != 'random'"))
    assert run_here(PLANTED, out).progress.trained == 0
