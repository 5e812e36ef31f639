"""Which device is chosen, on hardware that is only pretended."""

from pathlib import Path

import internals
import pytest
import samples
import torch
import torchgen
import yaml
from commands import answer, refusal
from torch.utils._python_dispatch import TorchDispatchMode

import ktgraph
from ktgraph.devices import kinds
from ktgraph.engine.optimisers import OPTIMISERS
from ktgraph.engine.trial import trial_steps
from ktgraph.utils.errors import InputError


@pytest.mark.parametrize(
    ("cards", "chosen"),
    [
        ([(8, 6)], "cuda"),
        ([(7, 0)], "cpu"),
        ([(6, 1), (8, 9)], "cuda:1"),
        ([(13, 0)], "cuda"),
        ([(11, 0)], "cpu"),
    ],
)
def test_a_card_is_used_only_if_torch_has_kernels_for_it(cards, chosen, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "compute_120"])
    assert kinds.choose_device(None, trial_steps) == chosen
    assert ("no kernels" in capsys.readouterr().err) == (chosen != "cuda")


@pytest.fixture
def mac(monkeypatch):
    """Makes a trial whose results on the GPU are the CPU's, passed through a function."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    return lambda change: lambda name: (change if name == "mps" else torch.clone)(trial_steps("cpu"))


def test_apples_gpu_is_the_default_if_it_agrees_with_the_cpu(mac):
    assert kinds.choose_device(None, mac(lambda moves: moves * 1.001)) == "mps"


def lacks_an_operator(_):
    raise NotImplementedError("The operator is not implemented for the MPS device.\nMore.")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (torch.zeros_like, "not the CPU's"),
        (torch.log, "not the CPU's"),
        (lacks_an_operator, "not implemented"),
    ],
)
def test_if_it_does_not_the_cpu_is_used_unless_it_was_asked_for(mac, change, cause, capsys):
    assert kinds.choose_device(None, mac(change)) == "cpu"
    assert cause in capsys.readouterr().err
    with pytest.raises(InputError, match=cause):
        kinds.choose_device("mps", mac(change))


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.name().removeprefix("aten::"))
        return operator(*args, **(kwargs or {}))


def lacking_on_mps(names):
    """By PyTorch's own table. Those that have no kernel for any device are made of others."""
    text = Path(torchgen.__file__).parent.joinpath("packaged/ATen/native/native_functions.yaml").read_text()
    table = {each["func"].partition("(")[0]: each for each in yaml.load(text, yaml.CSafeLoader)}

    def has_kernel(name):
        each = table.get(name, {})
        devices = ", ".join(each.get("dispatch", ["Composite"] * ("structured_delegate" not in each)))
        return "MPS" in devices or "Composite" in devices or has_delegate(each)

    def has_delegate(each):
        return "structured_delegate" in each and has_kernel(each["structured_delegate"])

    return {name for name in names if not has_kernel(name)}


def test_apples_gpus_have_every_operator_that_training_and_predicting_use(solved, tmp_path):
    engines = [internals.Engine(optimiser=name, steps=2, ema=True) for name in OPTIMISERS]
    with Operators() as used:
        for engine in engines:
            engine.train(*ktgraph.known_methods())
        internals.Engine(model="resnet32", steps=1).train("supervised")
        run = ktgraph.train("sure-exchange", samples.splits(), out=tmp_path, **solved)
        run.predict(samples.images(2)[0])
    assert len(used.names) > 100
    used.names -= {"_scaled_dot_product_flash_attention_for_cpu"}  # each device picks its own for attention
    assert lacking_on_mps({*used.names, "cudnn_convolution"}) == {"cudnn_convolution"}


@pytest.fixture
def breaking(monkeypatch, tmp_path):
    """The options of a search with a gate after which its process fails at everything, as CUDA's does."""

    @ktgraph.register_gate
    def breaks(signal):
        def refuse(*_):
            raise RuntimeError("CUDA error: device-side assert triggered")

        if signal.progress == 0:
            from ktgraph.devices.kinds import Cpu

            Cpu.synchronize = Cpu.put = refuse
            refuse()
        return signal.progress

    for name in ("synchronize", "put"):  # so that they are put back
        monkeypatch.setattr(kinds.Cpu, name, getattr(kinds.Cpu, name))
    choices = "target-to-target.gate: [breaks, through], target-to-target.loss: [kl], label-to-target.gate: [through]"
    (space := tmp_path / "space.yaml").write_text(
        f"nodes: 1\nchoices: {{{choices}, target-to-target.view: [weak, strong]}}"
    )
    return samples.QUICK | {"space": space, "strategy": "exhaustive", "finals": 0, "out": tmp_path / "study"}


def test_a_worker_whose_device_is_broken_is_replaced(breaking, data, monkeypatch):
    monkeypatch.setattr("ktgraph.execution.executor.ATTEMPTS", 1)
    answer("search", data=data, workers=2, **breaking)
    assert internals.states_by_gate(ktgraph.Study(breaking["out"]), "breaks") == {
        (True, "failed"),
        (False, "complete"),
    }


def test_with_no_worker_to_replace_the_search_stops_and_blames_no_graph(breaking, data):
    assert "can do no more" in refusal("search", data=data, workers=1, **breaking)
    assert "failed" not in {each["state"] for each in ktgraph.Study(breaking["out"]).trials()}
