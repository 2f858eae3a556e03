"""Ids name finished work in users' folders. These are 0.1.0's, and only a named fix changes one."""

from dataclasses import dataclass

import pytest

from masksweep.core import work as works

TRAINING = {"weights": "w", "seed": 1, "lr": 0.1, "batch_size": 2, "epochs": 3, "precision": "bf16"}
MASKING = {"weights": "w", "sparse_mask": None, "start": 0, "unit": "weight"}
MASKING |= {"measure": {"a": "b"}, "measure_ablated": {"c": "d"}}
SETS = {"train": "t", "val": "v"}
LEARNED = {"method": "hard_concrete", "init": 0.0, "penalty": 0.5, "final_temperature": 2.0}
PINNED = [
    (works.PretrainWork(**TRAINING, train=["t"], val=["v"], temperature=0.5), "5d1aa037424375b9"),
    (works.BaseWork(**TRAINING, **SETS, patience=1, measure={}), "b9ddd64baa332b71"),
    (works.MaskWork(**TRAINING | MASKING, **SETS, **LEARNED), "05682395a1a12ffa"),
    (works.MagnitudeWork(**MASKING, keep=0.5), "39dccccd0f008278"),
    (works.RandomNetworkWork(weights="w", seed=1), "b9a2db9225b4bbe8"),
    (works.RandomMaskWork(**MASKING, mask="m", avoids_mask=False, seed=1), "7aa9434f3942313d"),
    (works.OverlapWork(weights="w", sparse_mask=None, masks=[["m"], []]), "a42e0c8e87f6eb86"),
]


@pytest.mark.parametrize(("work", "id"), PINNED)
def test_each_kind_of_work_keeps_its_id(work, id):
    assert work.id == id


def test_a_new_setting_changes_an_id_only_once_it_is_used():
    @dataclass(frozen=True, kw_only=True)
    class RandomNetworkWork(works.RandomNetworkWork):
        gain: float = 1.0

    before = works.RandomNetworkWork(weights="w", seed=1).id
    assert RandomNetworkWork(weights="w", seed=1).id == before
    assert RandomNetworkWork(weights="w", seed=1, gain=2.0).id != before
