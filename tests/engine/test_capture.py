"""What capture needs of a step, shown without a GPU."""

import pytest
import samples
import torch
from internals import Engine, assert_same_weights
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import ktgraph
from ktgraph.devices.kinds import DEVICES, Cpu
from ktgraph.devices.recording import NO_STREAMS
from ktgraph.engine.capture import CHECKED_STEPS
from ktgraph.engine.optimisers import OPTIMISERS
from ktgraph.engine.plan import plan_of
from ktgraph.execution.packing import pack
from ktgraph.graph import gates
from ktgraph.graph.canonical import canonical

METHODS = list(ktgraph.known_methods())
STEPS = CHECKED_STEPS + 4
READS = {torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default}


class Recorder(TorchDispatchMode):
    """Like a CUDA graph, it repeats the operations with their constants, and runs none of the step's Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in READS:
            raise RuntimeError("operation not permitted when stream is capturing\nand more")
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, (args, kwargs or {}), tree_leaves(result)))
        return result

    def record(self, run):
        with self:
            run(NO_STREAMS)
        return self.replay

    @torch.no_grad()
    def replay(self):
        made, self.replays = {}, self.replays + 1
        for operation, arguments, results in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, lambda each: made.get(place(each), each), arguments)
            new = tree_leaves(operation(*args, **kwargs))
            made.update(
                {place(a): b for a, b in zip(results, new, strict=True) if isinstance(a, torch.Tensor)}
            )


def place(tensor):
    """Autograd makes new objects for the same memory."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


@pytest.fixture
def recorded(monkeypatch):
    """Trains as a device with capture does. Returns the outcomes, and how often the last step was replayed."""

    def train(engine, *graphs):
        recorders = []
        with monkeypatch.context() as patch:
            patch.setattr(Cpu, "recorder", lambda *_: recorders.append(Recorder()) or recorders[-1])
            return engine.train(*graphs), recorders[-1].replays

    return train


def assert_same(outcomes, others):
    for one, other in zip(outcomes, others, strict=True):
        assert_same_weights(one.weights, other.weights, 1e-6)
        assert one.history == other.history


@pytest.mark.parametrize(
    ("optimiser", "precision"), [*((name, "fp32") for name in OPTIMISERS), ("muon", "bf16")]
)
def test_every_method_replays_as_it_runs(optimiser, precision, recorded):
    engine = Engine(steps=STEPS, optimiser=optimiser, precision=precision, ema=True)
    outcomes, replays = recorded(engine, *METHODS)
    assert replays == STEPS
    assert_same(outcomes, engine.train(*METHODS))


def test_growing_images_are_recorded_again_at_each_size(recorded):
    engine = Engine(model="resnet32", image_size=32, batch_size=2, steps=12)
    outcomes, replays = recorded(engine, "supervised")
    assert replays == 4
    assert_same(outcomes, engine.train("supervised"))


def test_a_replay_sees_solved_teachers_that_were_fitted_again(solved, recorded):
    graph = ktgraph.load_graph("mutual-learning", aux_models=["ridge"])
    engine = Engine(**solved, model="linear", steps=12)
    outcomes, replays = recorded(engine, graph)
    assert replays == 12
    assert_same(outcomes, engine.train(graph))


def planted(fault, monkeypatch):
    """A graph with a built-in gate that has the fault."""
    calls = []

    def gate(signal):
        calls.append(None)
        opening = {
            "a number from Python": lambda: signal.progress.new_ones(()) * len(calls),
            "a read": lambda: signal.progress.new_ones(()) * signal.progress.item(),
            "a tensor on the host": lambda: torch.ones((), device="cpu") * signal.progress,
            None: lambda: signal.progress,
        }
        return opening[fault]()

    monkeypatch.setitem(gates.GATES, "threshold", gate)
    return ktgraph.load_graph("supervised").with_edge(
        "target", "target", loss="pseudo", gate="threshold", view="weak"
    )


@pytest.mark.parametrize(
    ("fault", "note"), [("a number from Python", "other results"), ("a read", "not permitted")]
)
def test_a_step_that_does_not_replay_runs_plainly(fault, note, recorded, monkeypatch, capsys):
    engine = Engine(steps=STEPS)
    (outcome,), replays = recorded(engine, planted(fault, monkeypatch))
    assert replays < CHECKED_STEPS
    assert note in capsys.readouterr().err
    if fault == "a read":
        assert_same([outcome], engine.train(planted(fault, monkeypatch)))


def test_a_capture_that_runs_out_of_memory_fails_so_that_its_cohort_is_halved(recorded, monkeypatch):
    def record(self, run):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Recorder, "record", record)
    with pytest.raises(torch.OutOfMemoryError):
        recorded(Engine(steps=STEPS), "supervised")


def test_a_graph_with_a_users_gate_gets_a_cohort_of_its_own(monkeypatch):
    @ktgraph.register_gate
    def own(signal):
        return signal.progress

    graphs = [
        ktgraph.load_graph("supervised").with_edge("target", "target", loss="kl", gate="own", view="weak")
    ]
    graphs = [ktgraph.load_graph("fixmatch"), *graphs, ktgraph.load_graph("pi-model")]
    plans, costs = [plan_of(canonical(each.with_model("tiny"))) for each in graphs], Engine().trainer.costs
    assert len(pack(costs, plans)) == 1
    monkeypatch.setattr(Cpu, "can_capture", True)
    assert sorted(map(sorted, pack(costs, plans))) == [[0, 2], [1]]


class Meta(Cpu):
    """Its tensors have shapes and no values, so nothing can be read from it."""

    is_host = False

    @staticmethod
    def names():
        return ["meta"]

    def autocast(self, precision):
        return torch.autocast("cpu", enabled=False)


class OnlyOnTheDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        assert all(each.is_meta for each in tensors), f"{operation} has a tensor on the host"
        assert all(each.dtype != torch.float64 for each in tensors), (
            f"Apple's GPUs lack {operation} in float64"
        )
        assert operation not in READS, f"{operation} reads from the device"
        return None if "_fused_sgd_" in str(operation) else operation(*args, **(kwargs or {}))


def step_on_meta(monkeypatch, graphs, **options):
    monkeypatch.setitem(DEVICES, "meta", Meta)
    engine = Engine(samples.splits(), **options | {"device": "cpu"})
    take = engine.on("meta").step_alone(*graphs)
    with OnlyOnTheDevice():
        take()


@pytest.mark.parametrize(("model", "optimiser"), [*(("tiny", name) for name in OPTIMISERS), ("mlp", "sgd")])
def test_every_method_takes_a_step_with_no_help_from_the_host(model, optimiser, solved, monkeypatch):
    heads = solved | {"aux_models": "ridge"} if model == "mlp" else {}
    graphs = [
        *METHODS,
        *(ktgraph.load_graph(name, aux_models=["ridge"]) for name in ktgraph.found_methods() if heads),
    ]
    step_on_meta(monkeypatch, graphs, **heads, model=model, optimiser=optimiser, ema=True)


@pytest.mark.parametrize("fault", ["a read", "a tensor on the host"])
def test_that_check_sees_a_planted_fault(fault, monkeypatch):
    sound = planted(None, monkeypatch)
    monkeypatch.setitem(DEVICES, "meta", Meta)
    take = Engine().on("meta").step_alone(sound)
    planted(fault, monkeypatch)
    with OnlyOnTheDevice(), pytest.raises(AssertionError, match=r"reads from|on the host"):
        take()
