"""The engine against training loops written by hand from the method's definition."""

import copy

import plain_gates
import pytest
import samples
import torch
from engine import Engine, assert_same_weights
from torch import nn
from torch.nn import functional as F

import ktgraph
from ktgraph import Edge, Graph, Node


class Bold(nn.Module):
    """Confident from the start on some images, so that a threshold passes a part of each batch."""

    def __init__(self, channels, classes):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten())
        self.last = nn.Linear(4 * 6 * 6, classes)

    def forward(self, x):
        return 10 * self.last(self.body(x))


@pytest.fixture
def engine():
    return Engine(model=Bold, lr=0.002, weight_decay=0.05, steps=8)


def as_source(network, x):
    """A copy takes the pass, so the running statistics stay as they were."""
    with torch.no_grad():
        return copy.deepcopy(network)(x)


def one_pass(network, *tensors):
    return network(torch.cat(tensors)).split([len(x) for x in tensors])


def kl(source, receiver, temperature=1):
    p, q = (F.log_softmax(logits / temperature, 1) for logits in (source.detach(), receiver))
    return temperature**2 * F.kl_div(q, p, log_target=True, reduction="none").sum(1)


def pseudo(source, receiver):
    return F.cross_entropy(receiver, source.argmax(1), reduction="none")


def mse(source, receiver):
    return F.mse_loss(receiver.softmax(1), source.detach().softmax(1), reduction="none").mean(1)


def confidence(logits):
    return logits.detach().softmax(1).amax(1)


def fit(engine, networks, loss, average=None):
    """`loss(batch, progress)` is that of all the networks. Returns the first one's weights."""
    steps = engine.settings.steps
    parameters = [each for network in networks for each in network.parameters()]
    decay = engine.settings.weight_decay
    sgd = torch.optim.SGD(parameters, lr=1, momentum=0.9, nesterov=True, weight_decay=decay)
    for t, (batch, lr) in enumerate(zip(engine.batches(), engine.learning_rates(), strict=True)):
        sgd.param_groups[0]["lr"] = lr
        sgd.zero_grad()
        loss(batch, t / steps).backward()
        sgd.step()
        if average:
            alpha = min(min(max(1 - 20 / steps, 0.5), 0.999), t / (t + 10))
            for name, value in average.state_dict().items():
                value.copy_(alpha * value + (1 - alpha) * networks[0].state_dict()[name])
    return networks[0].state_dict()


def on_labels(engine, network):
    return fit(engine, [network], lambda b, _: F.cross_entropy(network(b["labelled"]), b["labels"]))


def supervised(engine):
    return on_labels(engine, engine.network())


def pretrained(engine):
    on_labels(engine, teacher := engine.network(1))
    return teacher.eval()


def on_pool(engine, view, term, teacher=None, average=None, gate=None):
    """The labels, and one edge on the pool from the teacher, the average or the network itself."""
    network = engine.network()

    def loss(batch, progress):
        source = as_source(teacher or average or network, batch["source"])
        labelled, pool = one_pass(network, batch["labelled"], batch[view])
        passed = torch.tensor(gate(source.softmax(1).tolist(), batch["images"].tolist())) if gate else 1
        return F.cross_entropy(labelled, batch["labels"]) + (passed * term(source, pool, progress)).mean()

    return fit(engine, [network], loss, average)


def distillation(engine, term=lambda p, q, labels: kl(p, q)):
    network, teacher = engine.network(), pretrained(engine)

    def loss(batch, _):
        logits, labels = network(batch["labelled"]), batch["labels"]
        return (
            F.cross_entropy(logits, labels)
            + term(as_source(teacher, batch["labelled"]), logits, labels).mean()
        )

    return fit(engine, [network], loss)


def mutual_learning(engine):
    networks = engine.network(), engine.network(1)

    def loss(batch, _):
        one, other = (network(batch["labelled"]) for network in networks)
        hard = F.cross_entropy(one, batch["labels"]) + F.cross_entropy(other, batch["labels"])
        return hard + kl(one, other).mean() + kl(other, one).mean()

    return fit(engine, networks, loss)


def cross_pseudo(engine):
    networks = engine.network(), engine.network(1)

    def loss(batch, _):
        sources = [as_source(network, batch["source"]) for network in networks]
        passes = [one_pass(network, batch["labelled"], batch["weak"]) for network in networks]
        return sum(
            F.cross_entropy(labelled, batch["labels"]) + pseudo(other, pool).mean()
            for (labelled, pool), other in zip(passes, reversed(sources), strict=True)
        )

    return fit(engine, networks, loss)


def uda(source, receiver, _):
    sharp = (source / 0.4).softmax(1)
    return (confidence(source) > 0.8) * F.cross_entropy(receiver, sharp, reduction="none")


def with_state(engine, gate):
    return on_pool(engine, "strong", lambda p, q, _: pseudo(p, q), gate=gate)


BY_HAND = {
    "uda": lambda e: on_pool(e, "strong", uda),
    "flexmatch": lambda e: with_state(e, plain_gates.FlexMatch(3, images=36)),
    "freematch": lambda e: with_state(e, plain_gates.FreeMatch(3, e.settings.steps)),
    "softmatch": lambda e: with_state(e, plain_gates.SoftMatch(3, e.settings.steps)),
    "cross-pseudo": cross_pseudo,
    "supervised": supervised,
    "pi-model": lambda e: on_pool(e, "weak", lambda p, q, _: kl(p, q)),
    "pseudo-label": lambda e: on_pool(e, "weak", lambda p, q, _: pseudo(p, q)),
    "mean-teacher": lambda e: on_pool(e, "weak", lambda p, q, _: kl(p, q), average=e.network()),
    "fixmatch": lambda e: on_pool(e, "strong", lambda p, q, _: (confidence(p) > 0.95) * pseudo(p, q)),
    "distillation": distillation,
    "mutual-learning": mutual_learning,
    "noisy-student": lambda e: on_pool(e, "strong", lambda p, q, _: kl(p, q), teacher=pretrained(e)),
}


def check(engine, graph, expected):
    (outcome,) = engine.train(graph)
    assert_same_weights(outcome.weights, expected, 2e-5)
    return outcome


@pytest.mark.parametrize("method", ktgraph.known_methods())
def test_known_method(engine, method):
    outcome = check(engine, method, BY_HAND[method](engine))
    if method.endswith("match") or method == "uda":
        assert any(0 < rate < 1 for rate in outcome.history["edges"][-1]["pass_rate"])
    if method != "supervised":
        assert (outcome.weights["last.weight"] - supervised(engine)["last.weight"]).abs().max() > 5e-4


@pytest.mark.parametrize("method", ["mean-teacher", "mutual-learning", "noisy-student"])
def test_known_method_on_stacking_models(reading, method):
    engine = Engine(**reading)
    check(engine, method, BY_HAND[method](engine))


def test_the_average_follows_at_its_capped_rate_in_a_longer_run():
    engine = Engine(model=Bold, lr=0.001, steps=50)  # the cap is 0.6, from step 15
    check(engine, "mean-teacher", BY_HAND["mean-teacher"](engine))


@pytest.mark.parametrize("method", ["pi-model", "mean-teacher", "noisy-student"])
def test_with_ema_the_average_is_scored_and_delivered(method, tmp_path, empty_cache):
    options = {"model": Bold, "lr": 0.002, "steps": 8}
    engine = Engine(**options)
    average = engine.network()
    teacher = {"pi-model": None, "mean-teacher": average, "noisy-student": pretrained(engine)}[method]
    network, view = engine.network(), "strong" if method == "noisy-student" else "weak"

    def loss(batch, _):
        source = as_source(teacher or network, batch["source"])
        labelled, pool = one_pass(network, batch["labelled"], batch[view])
        return F.cross_entropy(labelled, batch["labels"]) + kl(source, pool).mean()

    last = fit(engine, [network], loss, average)
    run = ktgraph.train(method, samples.splits(), out=tmp_path, ema=True, **samples.QUICK | options)
    for name, expected in average.state_dict().items():
        if expected.is_floating_point():
            torch.testing.assert_close(run.classifier.network.state_dict()[name], expected, atol=2e-5, rtol=0)
    assert (average.last.weight - last["last.weight"]).abs().max() > 1e-4
    assert ktgraph.evaluate(run, {"test": samples.splits()["val"]})["accuracy"] == run.result["val_accuracy"]
    with pytest.raises(ktgraph.InputError, match="--ema was True"):
        ktgraph.train(method, samples.splits(), out=tmp_path, ema=False)


def test_the_delivered_weights_are_those_of_the_loop(tmp_path):
    engine = Engine()
    run = ktgraph.train("mean-teacher", samples.splits(), out=tmp_path, **samples.QUICK)
    expected = BY_HAND["mean-teacher"](engine)
    assert_same_weights(run.classifier.network.state_dict(), expected)


@pytest.mark.parametrize(
    ("settings", "term"),
    [
        ({"loss": "mse", "weight": 7}, lambda p, q, _: 7 * mse(p, q)),
        ({"loss": "kl", "temperature": 3}, lambda p, q, _: kl(p, q, 3)),
        ({"loss": "kl", "gate": "positive_linear"}, lambda p, q, done: done * kl(p, q)),
        ({"loss": "pseudo", "gate": "negative_linear"}, lambda p, q, done: (1 - done) * pseudo(p, q)),
        (
            {"loss": "kl", "gate": "threshold", "threshold": 0.7, "temperature": 4, "weight": 0.5},
            lambda p, q, _: 0.5 * (confidence(p) > 0.7) * kl(p, q, 4),
        ),
    ],
)
def test_losses_gates_weights_and_temperatures(engine, settings, term):
    graph = ktgraph.load_graph("supervised").with_edge("target", "target", view="strong", **settings)
    check(engine, graph, on_pool(engine, "strong", term))


def test_the_correct_gate_passes_the_images_that_the_source_gets_right():
    engine = Engine(model=Bold, lr=0.0002, steps=8)
    graph = ktgraph.load_graph("supervised").with_node("teacher")
    graph = graph.with_edge("teacher", "target", loss="kl", gate="correct", view="labelled", weight=3)
    expected = distillation(engine, lambda p, q, labels: 3 * (p.argmax(1) == labels) * kl(p, q))
    assert any(0 < rate < 1 for rate in check(engine, graph, expected).history["edges"][-1]["pass_rate"])


@pytest.mark.parametrize(
    ("gate", "value"),
    [
        ("positive_linear", lambda done: done),
        ("negative_linear", lambda done: 1 - done),
        ("threshold", lambda done: 1),
        ("correct", lambda done: 1),
    ],
)
def test_gates_on_the_label_edge(engine, gate, value):
    network = engine.network()

    def loss(batch, done):
        return 2 * value(done) * F.cross_entropy(network(batch["labelled"]), batch["labels"])

    graph = Graph((Node("target"),), (Edge("label", "target", gate=gate, weight=2),))
    check(engine, graph, fit(engine, [network], loss))


def test_a_target_without_labels_learns_on_all_views_from_a_node_that_trains_beside_it(engine):
    target, peer = engine.network(), engine.network(1)

    def loss(batch, _):
        source = as_source(peer, batch["source"])
        taught = peer(batch["labelled"])
        labelled, weak, strong = one_pass(target, batch["labelled"], batch["weak"], batch["strong"])
        terms = mse(taught, labelled), kl(source, weak), pseudo(source, strong)
        return F.cross_entropy(taught, batch["labels"]) + sum(term.mean() for term in terms)

    graph = Graph((Node("target"), Node("peer"))).with_edge("label", "peer")
    for name, view in (("mse", "labelled"), ("kl", "weak"), ("pseudo", "strong")):
        graph = graph.with_edge("peer", "target", loss=name, view=view)
    check(engine, graph, fit(engine, [target, peer], loss))
