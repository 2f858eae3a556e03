"""A run folder as each released format wrote it. These archives are never made anew."""

import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

import masksweep
from masksweep.analysis import verdicts
from masksweep.store.run_folder import RunFolder
from masksweep.store.schemas import SCHEMAS
from tests import own
from tests.studies import PLANTED, assert_same_results, run_here
from tests.sweep.test_study import accuracy


def test_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    results = masksweep.load(tmp_path)
    for name, schema in SCHEMAS.items():
        assert list(getattr(results, name)) == schema.names
    assert (len(results.base_models), len(results.candidates), len(results.runs)) == (1, 4, 12)
    assert len(RunFolder(tmp_path).read_records()) == results.progress.done == 19
    assert verdicts(results).verdict.tolist() == ["too few models to say"] * 2
    for run in results.runs.query("control == 'trained' and subroutine == 'first'").itertuples():
        assert (
            accuracy(results.subnetwork(run.id), results, "partition_a", "test")
            == run.sub_target_acc
        )
        assert (
            accuracy(results.ablated(run.id), results, "partition_b", "test") == run.abl_other_acc
        )


def test_resuming_format_1_trains_nothing_and_rewrites_no_record(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    before = masksweep.load(tmp_path)
    stored = {file: file.read_bytes() for file in tmp_path.glob("[rwmd]*/*")}
    RunFolder(tmp_path).create()  # all that a migration writes, so it cannot be half done
    assert_same_results(masksweep.load(tmp_path), before)
    after = run_here(PLANTED, tmp_path)
    assert set(after.epochs.id) == set(before.epochs.id)
    assert set(after.runs.id) >= set(before.runs.id)
    assert all(file.read_bytes() == content for file, content in stored.items())


def test_resuming_format_1_with_users_own_models_trains_nothing(tmp_path):
    """It has a RoBERTa, a GPT-2, a ViT and a Python model, which all have shortcuts today."""
    shutil.unpack_archive(Path(__file__).with_name("format_1_own_models.zip"), tmp_path)
    if (
        version("transformers")
        != RunFolder(tmp_path / "run").read_json("versions.json")["transformers"]
    ):
        pytest.skip("another release of transformers may give the models other settings")
    before = masksweep.load(tmp_path / "run")
    after = run_here(tmp_path / "study.yaml", tmp_path / "run")
    assert after.progress.trained == 0
    assert len(after.runs) == 8 and after.runs.id.tolist() == before.runs.id.tolist()


def test_a_folder_names_no_import_path(tmp_path):
    run_here(own.write_study(tmp_path), tmp_path / "run")
    for file in filter(Path.is_file, (tmp_path / "run").rglob("*")):
        assert b"masksweep.models" not in file.read_bytes()
        assert b"masksweep.datasets" not in file.read_bytes()
