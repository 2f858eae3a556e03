"""What a trial does about its device: memory, compilers, replayed steps and unusable cards."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import masksweep
from masksweep.models import compiling
from masksweep.models.resnet import ResNet
from masksweep.trainables import feed
from masksweep.trainables.devices import tf32
from tests.studies import LANGUAGE, PLANTED, VISION, Bench, changed, run_here
from tests.trainables.test_trial import SIMCLR

KINDS = [(LANGUAGE, "base"), (LANGUAGE, "search"), (VISION, "base"), (VISION, "search")]


@pytest.mark.parametrize(("study", "step"), [*KINDS, (SIMCLR, "pretrain")])
def test_a_batch_in_parts_has_the_same_loss_and_update(study, step, tmp_path, device, monkeypatch):
    bench = Bench(study, tmp_path, device=device)
    work = bench.work(step)
    whole, split = (bench.trial(work).trainer for _ in "12")
    before = {name: tensor.clone() for name, tensor in whole.learned().items()}
    with tf32(False):
        expected = whole.train_step(np.arange(7), np.random.default_rng(0)).item()
        encoder = type(split.site.network.encoder if step == "search" else split.encoder)
        run = encoder.run

        def cramped(self, batch, *stages):
            if len(batch) > 8:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return run(self, batch, *stages)

        monkeypatch.setattr(encoder, "run", cramped)
        loss = split.train_step(np.arange(7), np.random.default_rng(0)).item()
        assert split.backpropagate.parts > 1
        assert loss == pytest.approx(expected, rel=1e-5)
        if step != "pretrain":
            assert split.validate() == pytest.approx(whole.validate(), abs=0.1, rel=0.01)
    moments = [
        torch.cat([state["exp_avg"].flatten() for state in each.optimizer.state.values()])
        for each in (whole, split)
    ]
    assert (moments[0] - moments[1]).norm() < 2e-3 * moments[0].norm()
    assert any(not torch.equal(before[name], now) for name, now in split.learned().items())


@pytest.mark.parametrize("broken", ["forward", "backward"])
def test_a_failed_compile_costs_only_speed(broken, tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("fatal error: Python.h: No such file or directory")

    def compiled(function):
        def call(*arguments):
            out = function(*arguments)
            if broken == "forward":
                fail()
            if out.requires_grad:
                out.register_hook(fail)
            return out

        return call

    bench = Bench(VISION, tmp_path)
    work = bench.work("search")
    expected = bench.trial(work, compile=False).run()
    monkeypatch.setattr(compiling, "_works", True)
    monkeypatch.setattr("masksweep.models.instance_norm.compiled", compiled)
    assert bench.trial(work, compile=True).run().metrics == expected.metrics
    assert not compiling._works


def test_frozen_stages_never_run_in_tf32(tmp_path, monkeypatch):
    bench = Bench(VISION, tmp_path, cache_gb=0)
    work, seen, run_stage = bench.work("search", mask_start="last"), set(), ResNet.run_stage

    def watched(self, stage, batch):
        seen.add((stage < work.start, torch.backends.cudnn.allow_tf32))
        return run_stage(self, stage, batch)

    monkeypatch.setattr(ResNet, "run_stage", watched)
    bench.trial(work).run()
    assert seen == {(True, False), (False, True), (False, False)}


@pytest.mark.parametrize("start", ["all", "last"])
def test_padded_texts_give_what_packed_ones_do(start, tmp_path, monkeypatch):
    records = []
    for has_room in (False, True):
        monkeypatch.setattr(feed, "has_room", lambda *_, answer=has_room: answer)
        bench = Bench(LANGUAGE, tmp_path)
        trial = bench.trial(bench.work("search", mask_start=start))
        assert (trial.trainer.train.items.attention_mask is not None) == has_room
        records.append(trial.run())
    assert records[0].history["loss"] == pytest.approx(records[1].history["loss"], rel=1e-4)


@pytest.mark.parametrize(("study", "step"), KINDS)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_replayed_and_streamed_steps_give_the_plain_losses(
    study, step, device, tmp_path, monkeypatch
):
    study = changed(
        study, data={"train": 44}, base={"epochs": 4, "lr": 1e-5}, masks={"epochs": 4, "lr": 1e-4}
    )
    # At a high rate, a tiny ResNet's loss turns a rounding error into another course.
    monkeypatch.setattr("masksweep.trainables.trainer.tf32", lambda _: tf32(False))
    bench = Bench(study, tmp_path, device=device)
    work = bench.work(step)
    replayed = bench.trial(work, compile=False)
    losses = replayed.run().history["loss"]
    assert sorted(replayed.trainer.replay._graphs) == [4, 8]
    assert bench.trial(work, compile=False).run().history["loss"] == losses
    monkeypatch.setattr(feed, "has_room", lambda *_: False)
    bench.workspace.release()
    streamed = bench.trial(work, compile=False)
    assert streamed.trainer.replay is None
    assert losses == pytest.approx(streamed.run().history["loss"], rel=5e-3)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_trial_that_outgrows_its_share_of_the_card_finishes(device, tmp_path):
    study = changed(
        VISION, data={"train": 256, "image_size": 128}, base={"batch_size": 64, "epochs": 2}
    )
    bench = Bench(study, tmp_path, device=device)
    work = bench.work("base")
    roomy = bench.trial(work).run()
    torch.cuda.empty_cache()
    share = roomy.provenance["gpu_bytes"] / roomy.provenance["card_bytes"]
    torch.cuda.set_per_process_memory_fraction(0.6 * share)
    try:
        cramped = bench.trial(work).run()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert cramped.provenance["batch_parts"] > 1
    assert cramped.history["loss"] == pytest.approx(roomy.history["loss"], rel=0.02)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this GPU works")
def test_a_gpu_that_torch_cannot_use_stops_the_study_before_any_work(tmp_path):
    with pytest.raises(masksweep.MasksweepError, match=r"(?s)torch cannot.*built for.*driver is"):
        run_here(changed(PLANTED, resources={"gpus_per_trial": 1}), tmp_path)
    assert not (tmp_path / "data").exists()


def test_every_kind_of_trial_keeps_to_its_device_and_no_step_waits_for_the_host(tmp_path):
    command = [sys.executable, "-m", "tests.trainables.pretend_device", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
