"""The engine against training loops written by hand from the method's definition."""

import copy

import plain_gates
import pytest
import samples
import torch
from internals import Engine, assert_same_weights
from torch import nn
from torch.nn import functional as F

import ktgraph
from ktgraph import Edge, Graph, Network
from ktgraph.engine.cohort import PROBED
from ktgraph.inference.loading import classifier_of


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


class Encoder(nn.Module):
    """A network and its projector, with the two-layer perceptrons written out."""

    def __init__(self, engine, init=0):
        super().__init__()
        self.network, self.projector = engine.network(init), engine.projector(init)

    def forward(self, x):
        """Logits and features."""
        taken, last = [], [m for m in self.network.modules() if isinstance(m, nn.Linear)][-1]
        with last.register_forward_hook(lambda _, inputs, output: taken.append(inputs[0].flatten(1))):
            return self.network(x), taken[0]

    def project(self, features):
        return standardised(perceptron(self.projector.project, features))

    def predict(self, embeddings):
        return perceptron(self.projector.predict, embeddings)

    def embed(self, x):
        return self.project(self(x)[1])


def standardised(x):
    return (x - x.mean(0)) / (x.var(0, correction=0) + 1e-5).sqrt()


def perceptron(layers, x):
    hidden = standardised(F.linear(x, layers.first.weight, layers.first.bias)) * layers.scale + layers.shift
    return F.linear(hidden.relu(), layers.second.weight, layers.second.bias)


def negative_cosine(predictions, embeddings):
    """SimSiam's symmetric loss. BYOL's is four times this, plus a constant."""
    (p1, p2), (z1, z2) = predictions.chunk(2), embeddings.detach().chunk(2)
    return -(F.cosine_similarity(p1, z2).mean() + F.cosine_similarity(p2, z1).mean()) / 2


def nt_xent(embeddings, temperature):
    count = len(embeddings)
    scores = (F.cosine_similarity(embeddings[:, None], embeddings[None], -1) / temperature).exp()
    shares = [scores[i, (i + count // 2) % count] / (scores[i].sum() - scores[i, i]) for i in range(count)]
    return -torch.stack(shares).log().mean()


def label_free(engine, term, averaged=False):
    encoder, average = Encoder(engine), Encoder(engine) if averaged else None

    def loss(batch, _):
        own = encoder.embed(batch["pair"])
        return term(encoder, own, copy.deepcopy(average).embed(batch["pair"]) if average else own)

    fit(engine, [encoder], loss, average)
    return {**encoder.network.state_dict(), PROBED: torch.ones(1)}


LABEL_FREE = {
    "simsiam": lambda e: label_free(
        e, lambda encoder, z, source: negative_cosine(encoder.predict(z), source)
    ),
    "byol": lambda e: label_free(
        e, lambda encoder, z, source: negative_cosine(encoder.predict(z), source), True
    ),
    "simclr": lambda e: label_free(e, lambda encoder, z, _: nt_xent(z, 0.5)),
}


def check(engine, graph, expected):
    (outcome,) = engine.train(graph)
    assert_same_weights(outcome.weights, expected, 2e-5)
    return outcome


def test_every_known_method_has_a_loop():
    assert set(ktgraph.known_methods()) == {*BY_HAND, *LABEL_FREE}


@pytest.mark.parametrize("method", BY_HAND)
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


@pytest.mark.parametrize("method", LABEL_FREE)
def test_label_free_method(reading, method):
    engine = Engine(**reading)
    weights = check(engine, method, LABEL_FREE[method](engine)).weights
    name, start = next(engine.network().named_parameters())
    assert (weights[name] - start).abs().max() > 5e-4


def test_a_graph_that_moves_from_self_supervision_to_pseudo_labels(engine):
    encoder = Encoder(engine)

    def loss(batch, done):
        source = as_source(encoder.network, batch["source"])
        tensors = batch["labelled"], batch["strong"], batch["pair"]
        logits, features = (x.split([len(each) for each in tensors]) for x in encoder(torch.cat(tensors)))
        taught = done * pseudo(source, logits[1]).mean() + (1 - done) * nt_xent(
            encoder.project(features[2]), 0.2
        )
        return F.cross_entropy(logits[0], batch["labels"]) + taught

    graph = ktgraph.load_graph("supervised")
    graph = graph.with_edge("target", "target", loss="pseudo", view="strong", gate="positive_linear")
    graph = graph.with_edge(
        "target", "target", loss="contrastive", temperature=0.2, view="pair", gate="negative_linear"
    )
    fit(engine, [encoder], loss)
    check(engine, graph, encoder.network.state_dict())


def test_a_frozen_teacher_gates_and_teaches_by_the_other_draw(engine):
    encoder, teacher = Encoder(engine), Encoder(engine, 1)
    teacher.network = pretrained(engine)

    def loss(batch, _):
        with torch.no_grad():
            source, features = (x.roll(len(x) // 2, 0) for x in teacher(batch["pair"]))
        logits, own = encoder(batch["pair"])
        apart = 1 - F.cosine_similarity(
            encoder.predict(encoder.project(own)), teacher.project(features).detach()
        )
        return ((confidence(source) > 0.9) * apart + kl(source, logits)).mean()

    graph = Graph((Network("target"), Network("teacher"))).with_edge(
        "teacher", "target", loss="kl", view="pair"
    )
    graph = graph.with_edge("teacher", "target", loss="cosine", view="pair", gate="threshold", threshold=0.9)
    fit(engine, [encoder], loss)
    assert 0 < check(engine, graph, encoder.network.state_dict()).history["edges"][0]["pass_rate"][0] < 1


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
            torch.testing.assert_close(
                classifier_of(run).members[0].network.state_dict()[name], expected, atol=2e-5, rtol=0
            )
    assert (average.last.weight - last["last.weight"]).abs().max() > 1e-4
    assert ktgraph.evaluate(run, {"test": samples.splits()["val"]})["accuracy"] == run.result["val_accuracy"]
    with pytest.raises(ktgraph.InputError, match="--ema was True"):
        ktgraph.train(method, samples.splits(), out=tmp_path, ema=False)


def test_the_delivered_weights_are_those_of_the_loop(tmp_path):
    engine = Engine()
    run = ktgraph.train("mean-teacher", samples.splits(), out=tmp_path, **samples.QUICK)
    expected = BY_HAND["mean-teacher"](engine)
    assert_same_weights(classifier_of(run).members[0].network.state_dict(), expected)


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

    graph = Graph((Network("target"),), (Edge("label", "target", gate=gate, weight=2),))
    check(engine, graph, fit(engine, [network], loss))


def test_a_target_without_labels_learns_on_all_views_from_a_node_that_trains_beside_it(engine):
    target, peer = engine.network(), engine.network(1)

    def loss(batch, _):
        source = as_source(peer, batch["source"])
        taught = peer(batch["labelled"])
        labelled, weak, strong = one_pass(target, batch["labelled"], batch["weak"], batch["strong"])
        terms = mse(taught, labelled), kl(source, weak), pseudo(source, strong)
        return F.cross_entropy(taught, batch["labels"]) + sum(term.mean() for term in terms)

    graph = Graph((Network("target"), Network("peer"))).with_edge("label", "peer")
    for name, view in (("mse", "labelled"), ("kl", "weak"), ("pseudo", "strong")):
        graph = graph.with_edge("peer", "target", loss=name, view=view)
    check(engine, graph, fit(engine, [target, peer], loss))
