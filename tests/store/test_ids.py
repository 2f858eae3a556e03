"""Ids name finished work in users' folders, so only a named fix may change one."""

from dataclasses import dataclass

import pytest

from masksweep.core import work as works
from masksweep.trainables.trial import TRAINERS

TRAINING = {"weights": "w", "seed": 1, "lr": 0.1, "batch_size": 2, "epochs": 3, "precision": "bf16"}
MASKING = {"weights": "w", "sparse_mask": None, "start": 0, "unit": "weight"}
MASKING |= {"measure": {"a": "b"}, "measure_ablated": {"c": "d"}}
SETS = {"train": "t", "val": "v"}
LEARNED = {"method": "hard_concrete", "init": 0.0, "penalty": 0.5, "final_temperature": 2.0}
PLACE = {"weights": "w", "sparse_mask": None, "start": 0}
CIRCUIT = {"weights": "w", "behaviours": [], "unit": "head", "rankings": [], "rivals": []}
PINNED = [
    (works.PretrainWork(**TRAINING, train=["t"], val=["v"], temperature=0.5), "5d1aa037424375b9"),
    (works.BaseWork(**TRAINING, **SETS, patience=1, measure={}), "b9ddd64baa332b71"),
    (works.MaskWork(**TRAINING | MASKING, **SETS, **LEARNED), "05682395a1a12ffa"),
    (works.MagnitudeWork(**MASKING, keep=0.5), "39dccccd0f008278"),
    (works.RandomNetworkWork(weights="w", seed=1), "b9a2db9225b4bbe8"),
    (works.RandomMaskWork(**MASKING, mask="m", avoids_mask=False, seed=1), "7aa9434f3942313d"),
    (works.OverlapWork(weights="w", sparse_mask=None, masks=[["m"], []]), "a42e0c8e87f6eb86"),
    (works.EvaluationWork(**PLACE, mask="m", ablation="zero", measure={}), "108649ef3b61545e"),
    (
        works.DamageCurveWork(**PLACE, unit="weight", ablation="zero", partitions=[], seed=1),
        "c54f366cbc1d4125",
    ),
    (
        works.RandomDamageWork(**MASKING, mask="m", curve="c", subroutine=0, seed=1),
        "5e4e6ae89a6b800e",
    ),
    (works.IntactWork(weights="w", examples="e", metric="m"), "afc319843279dde4"),
    (
        works.RankingWork(**TRAINING, behaviour={}, method="learned", unit="head"),
        "49fb1815041cee0e",
    ),
    (works.SizesWork(**CIRCUIT, shares=[0.5]), "47dfff29eccd9846"),
    (works.InterventionWork(**CIRCUIT, controls=[], seed=1), "61eb23e58a465b77"),
    (works.FaithfulnessWork(**CIRCUIT, seed=1), "9e0b184e5e814946"),
    (works.UnitsWork(**CIRCUIT), "ca61c185c3e82f0c"),
]


def test_every_kind_of_work_is_pinned():
    assert {type(work) for work, _ in PINNED} == TRAINERS.keys()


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
