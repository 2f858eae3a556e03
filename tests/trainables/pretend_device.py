"""Every kind of trial on a pretend accelerator, which is as strict as a GPU and needs no driver.

Its tensors wrap CPU tensors. An operator that gets both kinds fails, and so does one that would
make the host wait inside a training step. Registering the device changes torch for good, so this
runs as a script of its own.
"""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import TorchDispatchMode

from masksweep.trainables.trainer import EpochTrainer
from masksweep.trainables.trial import TRAINERS
from tests.behaviours import constructed
from tests.studies import LANGUAGE, PLANTED, VISION, Bench, changed

NAME = "pretend"
TRANSFERS = (torch.ops.aten.copy_.default, torch.ops.aten._to_copy.default)
WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, local):
        layout = {"strides": local.stride(), "storage_offset": local.storage_offset()}
        remote = cls._make_wrapper_subclass(
            cls, local.shape, **layout, dtype=local.dtype, device=f"{NAME}:0"
        )
        remote.local = local
        return remote

    @classmethod
    def __torch_dispatch__(cls, operator, *_, **__):
        raise AssertionError(f"{operator} ran outside the pretend device's mode")


class Accelerator(TorchDispatchMode):
    may_wait = True

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = [leaf for leaf in trees.tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        remote = {id(tensor.local): tensor for tensor in given if isinstance(tensor, Remote)}
        ends_remote = kwargs["device"].type == NAME if kwargs.get("device") else bool(remote)
        if not (remote or ends_remote):
            return operator(*args, **kwargs)
        if remote and operator not in TRANSFERS:
            mixes = any(not isinstance(tensor, Remote) and tensor.ndim for tensor in given)
            assert not mixes, f"{operator} mixes host and device"
        if operator is TRANSFERS[0]:
            ends_remote = isinstance(args[0], Remote)
        waits = not ends_remote or WAITING_TAGS.intersection(operator.tags)
        if operator is torch.ops.aten.index.Tensor and ends_remote:  # only a mask has to be counted
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        assert self.may_wait or not waits, f"{operator} makes the host wait"
        args, kwargs = trees.tree_map_only(Remote, lambda tensor: tensor.local, (args, kwargs))
        result = operator(
            *args, **(kwargs | {"device": torch.device("cpu")} if kwargs.get("device") else kwargs)
        )
        if not ends_remote:
            return result
        wrap = lambda local: remote[id(local)] if id(local) in remote else Remote(local)  # noqa: E731
        return trees.tree_map_only(torch.Tensor, wrap, result)

    @contextmanager
    def in_a_step(self):
        self.may_wait = False
        try:
            yield
        finally:
            self.may_wait = True


def studies(folder):
    one = {"lr": 0.01, "init": 0.01, "start": "last", "epochs": 1, "repeats": 1}
    small = {
        "data": {"train": 8, "val": 4, "test": 4},
        "base": {"epochs": 1, "gate": 0},
        "controls": [],
    }
    text, images = (changed(study, masks=one, **small) for study in (LANGUAGE, VISION))
    yield changed(text, masks={"start": "all"})
    yield changed(images, models="resnet_tiny_simclr", pretrain={"epochs": 1})
    planted = changed(PLANTED, data=small["data"], masks=one | {"gate": 0})
    yield changed(planted, masks={"ablation": "reinitialise"}, base={"sparsify": True})
    yield changed(planted, masks={"method": "hard_concrete", "unit": "neuron"}, controls=[])
    yield planted | {
        "masks": {"keep": 0.1, "steps": 3, "gate": 0, "repeats": 1},
        "controls": ["random_damage"],
    }
    yield constructed.study(
        constructed.save_decoder(folder / "decoder"), steps=2, repeats=1, keep=0.5, gate=0
    )
    yield planted | {"masks": {"method": "magnitude", "keep": 0.3, "start": "all", "gate": 0}}


def main(folder):
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME)
    torch.pretend.get_amp_supported_dtype = lambda: [torch.bfloat16]
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch._C._set_only_lift_cpu_tensors(True)
    accelerator, step, generator = Accelerator(), EpochTrainer.step, torch.Generator
    EpochTrainer.step = lambda *arguments: accelerator.in_a_step()(step)(*arguments)
    benches = [
        Bench(study, folder / str(n), device=NAME) for n, study in enumerate(studies(folder))
    ]
    kinds = set()
    torch.Generator = lambda device: generator()
    with torch.autograd.set_multithreading_enabled(False), accelerator:
        remote = torch.ones(2, device=NAME)
        with pytest.raises(AssertionError, match="mixes"):
            remote + torch.ones(2)
        with pytest.raises(AssertionError, match="wait"), accelerator.in_a_step():
            remote.sum().item()
        for bench in benches:
            while request := bench.plan.take():
                record = bench.trial(request.work).run()
                assert (record.outcome, record.provenance["device"]) == ("finished", NAME)
                bench.plan.answer(request, record)
                kinds.add(type(request.work))
    assert kinds == TRAINERS.keys(), TRAINERS.keys() - kinds


if __name__ == "__main__":
    main(Path(sys.argv[1]))
