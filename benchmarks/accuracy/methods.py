"""Every known method with few labels and the default settings.

Each seed moves the split and the training together, and all methods share both.
"""

import statistics
from dataclasses import replace

import ktgraph
from benchmarks.common import describe_machine, mean_and_spread, open_trainer, table, tested, train_all
from ktgraph.engine.targets import PROBED
from ktgraph.graph.canonical import canonical, labels_reach_target

SEEDS = range(3)
UNTRAINED = "untrained network"
SETTLING_STEPS = 50


def form(method):
    return canonical(ktgraph.load_graph(method).with_model("tiny"))


def trainer_for(source, labels, options, seed):
    data = ktgraph.load_data(source, labels=labels, split_seed=seed)
    return open_trainer(data, model="tiny", seed=seed, **options)


def untrained(trainer, seed):
    """The probe on the initial weights: as they are, or with batch norm settled on the data, whichever is better."""
    trainer.settings = replace(trainer.settings, lr=0.0)
    (settled,) = train_all(trainer, [form("simsiam")], SETTLING_STEPS, seed)
    initial = trainer.models.build("tiny", seed, [0]).state_dict() | {PROBED: settled.weights[PROBED]}
    return max(tested(trainer, form("simsiam"), weights) for weights in (settled.weights, initial))


def accuracies(case, seed):
    trainer, methods = trainer_for(*case, seed), list(ktgraph.known_methods())
    outcomes = train_all(trainer, list(map(form, methods)), trainer.settings.steps, seed)
    found = {
        name: tested(trainer, form(name), outcome.weights)
        for name, outcome in zip(methods, outcomes, strict=True)
    }
    return found | {UNTRAINED: untrained(trainer, seed)}


def row(method, runs):
    """The gain is over supervised training or, for a method without labels, over the untrained network."""
    own = [run[method] for run in runs]
    if method in ("supervised", UNTRAINED):
        return method, mean_and_spread(own), "", ""
    rival = "supervised" if labels_reach_target(form(method)) else UNTRAINED
    gains = [run[method] - run[rival] for run in runs]
    return (
        method,
        mean_and_spread(own),
        f"{100 * statistics.mean(gains):+.1f}",
        sum(gain > 0 for gain in gains),
    )


def main(fashion: str):
    describe_machine()
    cases = {
        "Digits": ("digits", 30, {"steps": 800}),
        "Fashion-MNIST": (fashion, 100, {"steps": 600, "image_size": 14}),
    }
    for name, case in cases.items():
        runs = [accuracies(case, seed) for seed in SEEDS]
        table((name, "Test accuracy", "Gain", "Seeds won"), (row(method, runs) for method in runs[0]))
