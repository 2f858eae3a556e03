"""What every mask method must do, with every unit."""

import copy
import math
import pickle
from types import MethodType

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

from masksweep import Masker, MasksweepError
from masksweep.masks.learner import MaskLearner
from masksweep.masks.methods.continuous_sparsification import ContinuousSparsification
from masksweep.masks.methods.hard_concrete import HardConcrete
from masksweep.masks.methods.magnitude import magnitude_mask
from masksweep.masks.units import Units
from masksweep.store.mask_files import read_mask
from masksweep.store.run_folder import RunFolder
from tests.studies import LANGUAGE, PLANTED, Bench, changed, run_here

LEARNED = ["continuous_sparsification", "hard_concrete"]


@pytest.mark.parametrize("units", [Units(), Units(0, 6), Units(1, 2)])
@pytest.mark.parametrize("name", LEARNED)
def test_the_update_has_autograds_gradient(name, units):
    torch.manual_seed(0)
    weight, pull, penalty = torch.randn(6, 4), torch.randn(6, 4), 0.03
    method = HardConcrete() if name == "hard_concrete" else ContinuousSparsification(4)
    learner = MaskLearner({"w": weight}, {"w": units}, method, 0.1, 0, penalty)
    scores = learner.scores.normal_().clone().requires_grad_()
    learner.anneal(0.5, seed=7)
    if name == "hard_concrete":
        noise = torch.rand(len(scores), generator=torch.Generator().manual_seed(7))
        relaxed = torch.sigmoid((noise.log() - (1 - noise).log() + scores) * 1.5)
        soft = (1.2 * relaxed - 0.1).clamp(0, 1)
        is_open = torch.sigmoid(scores + math.log(11) / 1.5)
    else:
        soft = is_open = torch.sigmoid(2 * scores)
    per_weight = {
        None: lambda v: v.view(6, 4),
        0: lambda v: v[:, None].expand(6, 4),
        1: lambda v: v.repeat_interleave(2).expand(6, 4),
    }[units.axis]
    ((weight * per_weight(soft) * pull).sum() + penalty * per_weight(is_open).sum()).backward()
    torch.testing.assert_close(learner.masked["w"], weight * per_weight(soft))
    (learner.masked["w"] * pull).sum().backward()
    learner.update()
    torch.testing.assert_close(learner.scores.grad, scores.grad)
    assert torch.equal(learner.hard_mask()["w"], per_weight(learner.scores > 0))


def test_magnitude_keeps_the_largest_of_the_units_that_exist():
    weight = torch.tensor([[1.0, -5], [0, 0], [4, 4], [-2, 0.5], [0, 3]])
    assert weight[magnitude_mask(weight, Units(), 3 / 7)].tolist() == [-5, 4, 4]
    assert magnitude_mask(weight, Units(0, 5), 0.5).all(1).tolist() == [1, 0, 1, 0, 0]


@pytest.mark.parametrize("unit", ["weight", "neuron", "head"])
@pytest.mark.parametrize("method", [*LEARNED, "magnitude"])
def test_a_study_runs_with_it(method, unit, tmp_path):
    own = {"keep": 0.5} if method == "magnitude" else {"keep": 0.5, "repeats": 1}
    masks = {**own, "method": method, "unit": unit, "start": "all", "epochs": 2, "gate": 0}
    study = {**LANGUAGE, "masks": masks, "controls": ["random_mask", "complement_mask"]}
    results = run_here(study, tmp_path)
    assert not results.progress.failures and results.runs.delta_abl.notna().sum() == 6
    assert set(zip(results.runs.method, results.runs.unit, strict=True)) == {(method, unit)}
    assert (results.candidates.kept_weights < results.candidates.masked_weights).any()
    for _, runs in results.runs.groupby("subroutine"):
        runs = runs.set_index("control")
        found, random, complement = (
            read_mask(RunFolder(tmp_path), runs.id[control])
            for control in ("trained", "random_mask", "complement_mask")
        )
        assert len(found) == (2 if unit == "head" else 12)
        for name, kept in found.items():
            assert random[name].sum() == kept.sum()
            assert complement[name].sum() == min(kept.sum(), (~kept).sum())
            assert not (complement[name] & kept).any()
            for mask in (kept, random[name], complement[name]):
                if unit != "weight":
                    slices = mask if unit == "neuron" else mask.T.reshape(2, -1)
                    assert (slices.all(1) == slices.any(1)).all()
        is_short = any(kept.mean() > 0.5 for kept in found.values())
        assert ("complement is too small" in str(runs.reason["complement_mask"])) == is_short


def test_hard_concrete_finds_the_planted_module_and_resumes_with_its_noise(tmp_path):
    masks = {"method": "hard_concrete", "lr": 0.3, "init": 2, "epochs": 30, "penalty": 1e-3}
    bench = Bench(changed(PLANTED, masks=masks), tmp_path)
    work = bench.work("search")
    expected = bench.trial(work).run().metrics
    assert expected["subroutine_acc"] > 0.9
    assert expected["zero/abl_target_acc"] < 0.5 < 0.9 < expected["zero/abl_other_acc"]
    bench.trial(work, checkpoint_seconds=0).step()
    assert bench.trial(work).run().metrics == expected


@pytest.mark.parametrize("method", LEARNED)
def test_the_learner_works_alone_and_leaves_the_module_as_it_was(method):
    torch.manual_seed(0)
    module = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 1, bias=False), nn.Dropout())
    nn.init.ones_(module[1].weight)
    before, x = copy.deepcopy(module.state_dict()), torch.randn(256, 6)
    masker = Masker(module, method=method, lr=0.1)
    for _ in masker.epochs(100):
        masker.step((masker(x)[:, 0] - x[:, :2].sum(1)).square().mean())
    assert masker.mask["1.weight"].tolist() == [[True] * 2 + [False] * 4]
    torch.testing.assert_close(masker.subnetwork()(x)[:, 0], x[:, :2].sum(1), atol=1e-3, rtol=0)
    torch.testing.assert_close(masker.ablated()(x)[:, 0], x[:, 2:].sum(1), atol=1e-3, rtol=0)
    assert module.training and module[1].weight.grad is None
    assert all(torch.equal(before[name], now) for name, now in module.state_dict().items())


def test_the_learner_spares_an_embedding_tied_to_a_masked_layer():
    module = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    module[1].weight = module[0].weight
    subnetwork = Masker(module, "1", init=-1).subnetwork()
    assert not subnetwork[1].weight.any() and subnetwork[0].weight.all()
    with pytest.raises(MasksweepError, match="Unknown layer '2'"):
        Masker(module, "2")


def test_a_recurrent_layer_runs_without_dropout_and_gets_it_back(device):
    module = nn.ModuleDict({"head": nn.Linear(4, 4), "lstm": nn.LSTM(4, 4, 2, dropout=0.5)})
    module.forward = lambda inputs: module.lstm(module.head(inputs))[0]
    with pytest.raises(MasksweepError, match="MethodType"):
        Masker(module)
    module.forward = MethodType(lambda self, inputs: self.lstm(self.head(inputs))[0], module)
    masker, inputs = Masker(module.to(device)), torch.ones(3, 4, device=device)
    assert torch.equal(masker(inputs), masker(inputs))
    masker.step(masker(inputs).sum())
    assert module.training and module.lstm.dropout == 0.5


class Recomputing(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        torch.manual_seed(0)
        self.reentrant = reentrant
        self.first, self.last = nn.Linear(8, 16), nn.Sequential(nn.Tanh(), nn.Linear(16, 1))

    def forward(self, inputs):
        if self.reentrant is None:
            return self.last(self.first(inputs))
        return checkpoint(self.last, self.first(inputs), use_reentrant=self.reentrant)


def learned_mask(masker):
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(0))
    for _ in masker.epochs(30):
        masker.step((masker(inputs)[:, 0] - inputs[:, 0]).square().mean())
    return [mask.tolist() for mask in masker.mask.values()]


@pytest.mark.parametrize(
    "make",
    [
        lambda: copy.deepcopy(Masker(Recomputing())),
        lambda: pickle.loads(pickle.dumps(Masker(Recomputing()))),
        lambda: Masker(Recomputing(reentrant=False)),
        lambda: Masker(Recomputing(reentrant=True)),
        lambda: Masker(nn.DataParallel(Recomputing())),
    ],
)
def test_copies_and_checkpointing_give_the_same_mask(make):
    assert learned_mask(make()) == learned_mask(Masker(Recomputing()))


def test_a_loss_that_is_not_finite_is_refused_and_changes_nothing():
    masker = Masker(Recomputing())
    with pytest.raises(MasksweepError, match="not finite"):
        masker.step(masker(torch.full((1, 8), torch.nan)).sum())
    assert learned_mask(masker) == learned_mask(Masker(Recomputing()))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.parametrizations.weight_norm,
        nn.utils.parametrizations.spectral_norm,
        nn.utils.weight_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.3),
    ],
)
def test_a_computed_weight_is_masked_as_the_weight_that_it_gives(wrap):
    module, inputs = nn.Sequential(wrap(nn.Linear(4, 4))).eval(), torch.randn(3, 4)
    expected, masker = module(inputs), Masker(module)
    assert list(masker.mask) == ["0.weight"]
    torch.testing.assert_close(masker.subnetwork()(inputs), expected)
    torch.testing.assert_close(masker.ablated()(inputs), module[0].bias.expand(3, 4))
    assert torch.equal(module(inputs), expected)


def test_recurrent_weights_are_masked():
    masker = Masker(nn.GRU(4, 4, bias=False), init=-5)
    assert list(masker.mask) == ["weight_ih_l0", "weight_hh_l0"]
    assert not masker.subnetwork()(torch.ones(3, 4))[0].any()
