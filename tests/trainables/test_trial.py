import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from masksweep.core.work import EvaluationWork
from masksweep.masks.ablation import ABLATIONS
from masksweep.models.encoder import build
from masksweep.store.mask_files import read_mask
from masksweep.store.node_cache import NodeCache
from masksweep.trainables.augment import augment
from masksweep.trainables.networks import load_encoder, read_weights, write_weights
from masksweep.trainables.simclr import contrast
from tests.studies import LANGUAGE, PLANTED, VISION, Bench, changed

SIMCLR = changed(VISION, models="resnet_tiny_simclr", pretrain={"epochs": 3, "batch_size": 48})


def measurements(record):
    return record.metrics, {k: v for k, v in record.history.items() if k != "train_seconds"}


@pytest.mark.parametrize(
    ("study", "stage"),
    [
        (changed(LANGUAGE, base={"epochs": 3}), "base"),
        (changed(VISION, base={"epochs": 3}), "base"),
        (LANGUAGE, "search"),
        (VISION, "search"),
        (SIMCLR, "pretrain"),
    ],
)
@pytest.mark.parametrize("damaged", [False, True])
def test_a_trial_resumes_to_the_same_result(study, stage, damaged, tmp_path):
    bench = Bench(study, tmp_path)
    work = bench.work(stage)
    expected = bench.trial(work).run()
    cut_off = bench.trial(work, checkpoint_seconds=0)
    cut_off.step(), cut_off.step()
    if damaged:
        content = bench.folder.read_checkpoint(work.id)[:-100]
        bench.folder.write(f"checkpoints/{work.id}.safetensors", content)
    record = bench.trial(work).run()
    assert record.provenance["resumed_at"] == (0 if damaged else 2)
    assert measurements(record) == measurements(expected)
    assert bench.folder.list("checkpoints") == []


@pytest.mark.parametrize("study", [LANGUAGE, VISION])
def test_the_result_is_the_same_when_the_prefix_does_not_fit(study, tmp_path, device):
    records, masks = [], []
    if device == "cuda":  # kernels differ by batch, and a high rate blows their rounding up
        study = changed(study, masks={"lr": 1e-4})
    for cache_gb in (1, 0):
        bench = Bench(study, tmp_path / str(cache_gb), cache_gb, device)
        work = bench.work("search", mask_start="last")
        trial = bench.trial(work)
        assert trial.trainer.train.items.values.is_floating_point() == bool(cache_gb)
        records.append(trial.run())
        masks.append(read_mask(bench.folder, work.id))
    assert records[0].history["loss"] == pytest.approx(records[1].history["loss"], rel=1e-5)
    assert records[0].history["hard_acc"] == records[1].history["hard_acc"]
    assert all((masks[0][name] == masks[1][name]).mean() > 0.999 for name in masks[0])


# BERT's last layer is left out: its residual path carries the earlier layers' work past any mask.
@pytest.mark.parametrize(("study", "start"), [(LANGUAGE, "all"), (VISION, "all"), (VISION, "last")])
def test_an_empty_mask_scores_chance_and_ablates_nothing(study, start, tmp_path):
    bench = Bench(changed(study, masks={"init": -5}), tmp_path)
    base = bench.trial(bench.work("base")).run().metrics
    work = bench.work("search", mask_start=start)
    metrics = bench.trial(work).run().metrics
    assert metrics["kept_weights"] == 0
    assert metrics["subroutine_acc"] == metrics["sub_target_acc"] == 0.25
    intact = {
        "abl_target_acc": base["partition_a_val_acc"],
        "abl_other_acc": base["partition_b_val_acc"],
    }
    assert {name: metrics[f"zero/{name}"] for name in intact} == intact
    for ablation in ABLATIONS:
        where = {"weights": work.weights, "sparse_mask": None, "start": work.start, "mask": work.id}
        evaluation = EvaluationWork(**where, ablation=ablation, measure=work.measure_ablated)
        assert bench.trial(evaluation).run().metrics == intact


def test_the_temperature_follows_the_papers_schedule(tmp_path):
    bench = Bench(changed(PLANTED, masks={"epochs": 4}), tmp_path)
    history = bench.trial(bench.work("search")).run().history
    assert history["temperature"] == pytest.approx([200**0.25, 200**0.5, 200**0.75, 200])


def test_base_training_stops_on_patience_and_keeps_its_best_epoch(tmp_path):
    bench = Bench(changed(LANGUAGE, base={"epochs": 40, "patience": 3, "lr": 3e-3}), tmp_path)
    record = bench.trial(bench.work("base")).run()
    losses = record.history["val_loss"]
    assert len(losses) == np.argmin(losses) + 1 + 3 < 40
    assert record.metrics["val_loss"] == min(losses)


@pytest.mark.parametrize("stage", ["base", "search"])
def test_a_loss_that_is_not_a_number_ends_the_trial(stage, tmp_path):
    bench = Bench(LANGUAGE, tmp_path)
    work = bench.work(stage)
    record = bench.trial(replace(work, **{"lr" if stage == "base" else "penalty": 1e38})).run()
    assert (record.outcome, record.metrics) == ("diverged", {})


def test_simclr_learns_and_hands_on_only_the_backbone(tmp_path):
    bench = Bench(changed(SIMCLR, pretrain={"epochs": 6, "lr": 3e-3}), tmp_path)
    work = bench.work("pretrain")
    base = bench.work("base")
    losses = bench.folder.read_record(work.id).history["loss"]
    assert losses[-1] < losses[0] - 0.2
    pretrained, _ = read_weights(bench.folder, work.id)
    start = bench.trial(base).trainer.encoder.state_dict()
    assert pretrained.keys() == {name for name in start if not name.startswith("head.")}
    assert all(torch.equal(start[name], weight) for name, weight in pretrained.items())


def test_the_contrastive_loss_pairs_each_view_with_its_partner():
    loss, found = contrast(torch.eye(8).repeat(2, 1), temperature=0.5)
    assert loss.item() == pytest.approx(-math.log(math.e**2 / (math.e**2 + 14)))
    assert found.all()
    assert not contrast(torch.ones(16, 8), temperature=0.5)[1].any()


def test_views_differ_by_image_and_keep_their_ink():
    images = torch.full((32, 32, 32, 3), 255, dtype=torch.uint8)
    images[:, 8:14, 10:20] = torch.tensor([200, 0, 0], dtype=torch.uint8)
    views = augment(images, np.random.default_rng(0))
    assert len({view.numpy().tobytes() for view in views}) == 32
    ink = (views.amin(-1) < 128).sum((1, 2))
    assert 25 < ink.min() <= ink.max() < 75


@pytest.mark.parametrize("study", [LANGUAGE, VISION])
def test_bf16_lowers_the_forward_pass_and_keeps_scores_in_float32(study, tmp_path, device):
    bench = Bench(study, tmp_path, device=device)
    work = bench.work("search", mask_start="all")
    exact, lowered = (bench.trial(replace(work, precision=p)) for p in ("float32", "bf16"))
    assert lowered.work.id != work.id and lowered.trainer.learner.scores.dtype == torch.float32
    # Each step starts from the same scores, because training would magnify any difference.
    for batch in np.arange(24).reshape(3, 8):
        lowered.trainer.learner.scores.copy_(exact.trainer.learner.scores)
        lowered.trainer.learner.refresh()
        expected, loss = (each.trainer.train_step(batch, None).item() for each in (exact, lowered))
        assert loss == pytest.approx(expected, rel=1e-3)
        gradients = [each.trainer.learner.scores.grad for each in (exact, lowered)]
        assert not torch.equal(*gradients)
        assert torch.cosine_similarity(*gradients, dim=0, eps=1e-30) > 0.95
    assert lowered.run().outcome == "finished"


def test_bf16_keeps_the_faint_gradient_of_an_untrained_bert(tmp_path):
    bench = Bench(changed(LANGUAGE, models="bert_small", base={"epochs": 0}), tmp_path)
    work, gradients = replace(bench.work("search", mask_start="all"), penalty=0, init=0.05), []
    for precision in ("float32", "bf16"):
        trainer = bench.trial(replace(work, precision=precision)).trainer
        trainer.train_step(np.arange(2), None)
        gradients.append(trainer.learner.scores.grad.double())
    assert torch.cosine_similarity(*gradients, dim=0, eps=1e-40) > 0.99


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_a_compiled_step_gives_the_same_losses_and_compiles_once(tmp_path, device):
    rates = [1e-4, 2e-4] if device == "cuda" else [0.01, 0.02]  # a high one blows TF32's errors up
    bench = Bench(changed(VISION, masks={"lr": rates}), tmp_path, device=device)
    first, second = (bench.work("search", mask_start="last", lr=lr) for lr in rates)
    graphs = torch._dynamo.utils.counters["stats"]
    plain, compiled = (bench.trial(first, compile=wanted).run() for wanted in (False, True))
    assert compiled.history["loss"] == pytest.approx(plain.history["loss"], rel=1e-3)
    so_far = graphs["unique_graphs"]
    bench.trial(second, compile=True).run()
    assert 0 < so_far == graphs["unique_graphs"]


def test_folders_that_share_a_node_never_share_a_prefix_of_other_weights(tmp_path):
    study = changed(PLANTED, masks={"start": "last"})

    def metrics(name, cache, shift):
        bench = Bench(study, tmp_path / name)
        bench.workspace.cache = NodeCache(tmp_path / cache, 1)
        work = bench.work("search")
        # The same id with other weights, as training on a GPU would give.
        weights, blueprint = read_weights(bench.folder, work.weights)
        weights["layers.1.weight"] = weights["layers.1.weight"].roll(shift, 0)
        write_weights(bench.folder, work.weights, blueprint, weights)
        return bench.trial(work).run().metrics

    assert metrics("a", "shared", 0) != metrics("b", "shared", 1) == metrics("c", "own", 1)


def test_torchs_own_flags_can_still_be_read_after_a_trial(tmp_path):
    bench, before = Bench(PLANTED, tmp_path), torch.backends.cudnn.allow_tf32
    bench.trial(bench.work("search")).run()
    assert torch.backends.cudnn.allow_tf32 == before
    assert torch.get_float32_matmul_precision() == "highest"


def test_a_worker_that_has_read_the_texts_for_another_model_reads_them_anew(tmp_path):
    bench = Bench(LANGUAGE, tmp_path)
    work = bench.work("base")
    first = load_encoder(bench.folder, work.weights)
    tokenizer = json.loads(first.blueprint["tokenizer"])
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["the"], vocabulary["z"] = vocabulary["z"], vocabulary["the"]
    second = build(first.blueprint | {"tokenizer": json.dumps(tokenizer)}, 0)
    texts, index = bench.workspace.problems(work.val)
    for encoder in (first, first, second, first):
        found = bench.workspace.feed(encoder, work.val).embed_all({})
        torch.testing.assert_close(found, encoder(texts)[index], atol=1e-4, rtol=1e-4)
