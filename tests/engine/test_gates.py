"""Gates that keep state: against their papers' formulas, in cohorts, in folds and through a resume."""

import plain_gates
import pytest
import samples
import torch
from internals import Engine, assert_same_weights

import ktgraph
from ktgraph.graph import gates

CLASSES, IMAGES, BATCH, STEPS = 4, 40, 16, 100
PLAIN = {
    "flexmatch": lambda: plain_gates.FlexMatch(CLASSES, IMAGES, 0.8),
    "freematch": lambda: plain_gates.FreeMatch(CLASSES, STEPS),
    "softmatch": lambda: plain_gates.SoftMatch(CLASSES, STEPS),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_gate_follows_its_formula_for_each_of_several_edges(name):
    generator, memory, seen = torch.Generator().manual_seed(0), gates.Memory(), []
    plain = [PLAIN[name]() for _ in range(2)]
    for step in range(30):
        logits = (
            torch.randn(2, BATCH, CLASSES, generator=generator) * (1 + step / 10) + torch.arange(CLASSES) / 2
        )
        images = torch.randint(IMAGES, (BATCH,), generator=generator)  # some come twice
        signal = ktgraph.Signal(
            logits.log_softmax(-1),
            None,
            torch.tensor(0.0),
            0.8,
            images,
            IMAGES,
            plain_gates.momentum(STEPS),
            memory,
        )
        expected = [
            gate(rows, images.tolist()) for gate, rows in zip(plain, logits.softmax(-1).tolist(), strict=True)
        ]
        seen.append(gates.GATES[name](signal).float())
        torch.testing.assert_close(seen[-1], torch.tensor(expected).float(), atol=1e-4, rtol=0)
    assert 0.3 < torch.stack(seen[10:]).mean() < 0.95


def gated(gate, **settings):
    graph = ktgraph.load_graph("supervised")
    return graph.with_edge(
        "target", "target", **{"loss": "pseudo", "view": "strong", "gate": gate} | settings
    )


def steadier(signal):
    """Passes the images whose class is the same as when they were last drawn, a little less each step."""
    last, calls = signal.keep("class", -1, signal.image_count, whole=True), signal.keep("calls", 1)
    predicted = signal.probabilities.argmax(1)
    same = last[signal.images] == predicted
    last[signal.images] = predicted
    return same / calls.add_(0.1)


@pytest.mark.parametrize("ema", [False, True])
def test_state_goes_with_each_graph_from_one_cohort_to_another(ema):
    ktgraph.register_gate(steadier)
    engine = Engine(steps=12, lr=0.005, ema=ema, pool_ratio=4)
    graphs = [gated(gate, threshold=0.6, weight=weight) for gate in (*PLAIN, "steadier") for weight in (1, 2)]
    whole = engine.train(*graphs)
    for expected, resumed in zip(whole, engine.train_apart_from(5, *graphs), strict=True):
        assert resumed.resumed_from == 5
        assert_same_weights(resumed.weights, expected.weights)
        rates = expected.history["edges"][1]["pass_rate"]
        assert resumed.history["edges"][1]["pass_rate"] == pytest.approx(rates, abs=2e-3)
        assert any(0 < rate < 1 for rate in rates[5:]), rates


def test_each_fold_has_its_own_state():
    engine = Engine({"train": samples.images(36)}, cross_validate=True, steps=10, lr=0.02)
    graphs = [gated(gate, threshold=0.6) for gate in PLAIN]
    alone, with_others = (
        engine.train(*graphs, folds=[1]),
        engine.train_apart_from(4, *graphs, folds=[1, 0, 2]),
    )
    for one, other in zip(alone, with_others, strict=True):
        assert_same_weights(one.weights, other.weights)


def test_a_gate_that_starts_keeping_something_in_mid_run_is_refused(tmp_path):
    @ktgraph.register_gate
    def late(signal):
        return signal.keep("late", 1) if signal.progress > 0.6 else signal.progress

    with pytest.raises(ktgraph.InputError, match="'late' in mid-run"):
        ktgraph.train(gated("late"), samples.splits(), out=tmp_path, **samples.QUICK)


@pytest.mark.parametrize("name", PLAIN)
def test_labels_always_pass(name):
    graph = ktgraph.Graph((ktgraph.Network("target"),), (ktgraph.Edge("label", "target", gate=name),))
    assert ktgraph.graph_key(graph) == ktgraph.graph_key(ktgraph.load_graph("supervised"))
