"""A run folder as each released format wrote it. These archives are never made anew."""

import shutil
from pathlib import Path

import masksweep
from masksweep.analysis import verdicts
from masksweep.store.run_folder import RunFolder
from masksweep.store.schemas import SCHEMAS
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
