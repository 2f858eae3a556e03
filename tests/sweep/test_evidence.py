"""Real studies in which the data or the search could mislead."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from masksweep.analysis import flags, verdicts
from masksweep.analysis.advice import KINDS, levers
from masksweep.study.loading import load_study
from masksweep.trainables.damage import SHARES, matching_share
from tests.studies import PLANTED, changed, run_here


@pytest.mark.parametrize(("init", "kind"), [(-5, "frozen_stages_suffice"), (5, "full_mask")])
def test_a_mask_of_nothing_or_everything_never_wins(init, kind, tmp_path):
    results = run_here(changed(PLANTED, masks={"init": init, "gate": 0, "epochs": 1}), tmp_path)
    assert set(results.candidates.status) == {"passed"} and not results.candidates.selected.any()
    assert set(flags(results).kind) == {kind}
    assert verdicts(results).explanation.str.contains("keep nothing or everything").all()


def test_random_damage_hurts_as_much_and_trains_nothing(tmp_path):
    study = changed(PLANTED, data={"val": 150, "test": 200}, masks={"repeats": 4})
    before = run_here(study, tmp_path)
    results = run_here(changed(study, controls=["random_damage"]), tmp_path)
    assert set(results.epochs.id) <= set(before.epochs.id)
    harm = results.runs.groupby("control").abl_target_acc.mean()
    assert harm["random_damage"] == pytest.approx(harm["trained"], abs=0.15)
    damage = results.runs.query("control == 'random_damage'")
    assert len({results.mask(id)["layers.0.weight"].tobytes() for id in damage.id}) == len(damage)
    curve = results.damage.groupby("share").accuracy.mean()
    assert (len(results.damage), curve[0], curve[1]) == (2 * len(SHARES), 1, 0.25)


@given(st.floats(0.25, 1))
def test_the_matching_share_is_the_least_that_comes_close(wanted):
    curve = [max(1 - 1.5 * share, 0.25) for share in SHARES]
    assert matching_share(curve, wanted) == pytest.approx(0.9 * (1 - wanted) / 1.5, abs=1e-9)


def checks_of(table, tmp_path, model, **keys):
    task = {"name": "t", "file": table, "input": "item", "subroutines": {"a": 1, "b": 1}, **keys}
    study = {"tasks": task, "models": model, "data": {"train": 8, "image_size": 32}}
    found = flags(
        run_here(study | {"base": {"epochs": 0, "seeds": 0, "gate": 1}}, tmp_path / "run")
    )
    return {(row.kind, row.subroutine) for row in found.itertuples() if row.undoes}


def test_a_shortcut_in_one_partition_and_a_single_test_group_undo_the_evidence(tmp_path):
    rows = itertools.product((0, 1), (0, 1), range(100))
    table = pd.DataFrame(
        {"item": f"{'very ' * 3 * a}n{n:02} {'xy'[b]}", "a": a, "b": b, "author": n % 6}
        for a, b, n in rows
    )
    found = checks_of(table, tmp_path, "bert_tiny", group="author")
    assert found == {("shortcut", "a"), ("small_test", "a"), ("small_test", "b")}


def test_an_aspect_ratio_that_goes_with_a_label_undoes_the_evidence(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for a, b, n in itertools.product((0, 1), (0, 1), range(80)):
        rows.append({"item": str(tmp_path / f"{a}{b}{n}.png"), "a": a, "b": b})
        noise = rng.integers(200, size=(24, 32, 3) if a else (32, 24, 3), dtype=np.uint8)
        Image.fromarray(noise).save(rows[-1]["item"])
    assert checks_of(pd.DataFrame(rows), tmp_path, "resnet_tiny") == {("margin", "a")}


@pytest.mark.parametrize("masks", [{}, {"penalty": 1e-6}, {"method": "magnitude"}, {"epochs": 3}])
def test_advice_names_no_setting_that_the_study_would_refuse(masks):
    [experiment] = load_study(
        {"tasks": "planted", "models": "planted_modular", "masks": masks}
    ).experiments
    advice = " ".join(text.format(**levers(experiment)) for _, text in KINDS.values())
    assert not [key for key in experiment.masks.refused if f"masks.{key}" in advice]


def test_one_checkpoint_gets_a_verdict_that_speaks_of_itself(tmp_path):
    first = run_here(changed(PLANTED, controls=[]), tmp_path / "first")
    torch.save(first.base_model(first.base_models.id[0]).state_dict(), tmp_path / "one.pt")
    study = changed(
        PLANTED,
        data={"val": 100, "test": 200},
        masks={"repeats": 4},
        controls=["random_mask", "random_damage"],
    )
    study["models"] = {"name": "planted_modular", "checkpoint": str(tmp_path / "one.pt")}
    results = run_here(study, tmp_path / "run")
    answers = verdicts(results)
    assert list(answers.verdict) == ["modular"] * 2
    assert answers.explanation.str.contains("this one model").all()
    sizes = [file.stat().st_size for file in (tmp_path / "run/weights").iterdir()]
    assert sorted(size > 10_000 for size in sizes) == [False, True]  # it is stored once
