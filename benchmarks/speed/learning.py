"""The time to the accuracy that the plain loop reaches in 3,000 steps: a ResNet32 on CIFAR-100 with 10,000 labels.

The plain loop's accuracy is that of `--optimiser sgd`, which the tests hold to the same arithmetic, at the rate that
validation prefers. Ours is the shortest of the `--lengths` that reaches it on validation. Accuracies gather in a JSON
file, so the work can be stopped and taken up again. A time is that of a few steps, multiplied up.
"""

from pathlib import Path

import numpy as np

import ktgraph
from benchmarks.common import describe_machine, open_trainer, record, recorded, table, tested, train_all
from benchmarks.speed.training import baseline_step, in_fresh_process, seconds_a_step
from ktgraph.engine.growth import STAGES
from ktgraph.engine.plan import plan_of
from ktgraph.graph.canonical import canonical

RESULTS = Path(__file__).with_suffix(".json")
PLAIN_STEPS, ENDLESS = 3000, 10**5


def trainer_for(cifar100, steps, **options):
    data = ktgraph.load_data(cifar100, labels=10_000, val=5000, copies="bytes")
    return open_trainer(data, model="resnet32", steps=steps, **options)


def graph_of(method):
    return canonical(ktgraph.load_graph(method).with_model("resnet32"))


def accuracy(cifar100, results, method, optimiser, steps, lr=None, device="cpu"):
    name = f"{method} {optimiser} {steps} {lr or 'default'}"
    if name not in recorded(results):
        trainer, graph = (
            trainer_for(cifar100, steps, optimiser=optimiser, lr=lr, device=device),
            graph_of(method),
        )
        (outcome,) = train_all(trainer, [graph], steps)
        scores = (
            trainer.validation.score(outcome.answers.predictions),
            tested(trainer, graph, outcome.weights),
        )
        record(results, name, dict(zip(("val", "test"), np.round(scores, 4).tolist(), strict=True)))
    return recorded(results)[name]


def our_step(cifar100, method, device):
    """The mean over the sizes of image that a run goes through."""
    cohort = trainer_for(cifar100, ENDLESS, device=device).cohort(
        [plan_of(graph_of(method))], 0, 0, ENDLESS, 1, {}
    )
    seconds, passed = 0, 0
    for share, _ in STAGES:
        cohort.step, passed = int((passed + share / 10) * ENDLESS), passed + share
        seconds += share * seconds_a_step(lambda: cohort.advance(ENDLESS), 3, 10)
    return seconds


def main(
    cifar100: str,
    results: Path = RESULTS,
    methods: str = "supervised,fixmatch",
    rates: list[float] = (0.1, 0.2, 0.4),
    lengths: list[int] = (1200, 1600, 2000, 2400, 3000),
    long: int = 10_000,
    device: str = "cpu",
):
    def scored(method, *recipe):
        return accuracy(cifar100, results, method, *recipe, device=device)

    def cell(found):
        return f"{100 * found['val']:.1f}, {100 * found['test']:.1f}"

    def row(method):
        goal = max((scored(method, "sgd", PLAIN_STEPS, rate) for rate in rates), key=lambda each: each["val"])
        steps = next((n for n in lengths if scored(method, "muon", n)["val"] >= goal["val"]), lengths[-1])
        ours = steps * in_fresh_process(our_step, cifar100, method, device)
        plain = [
            PLAIN_STEPS * in_fresh_process(baseline_step, kind, graph_of(method), cifar100, device)[0]
            for kind in ("ready", "pil")
        ]
        times = (f"{seconds:,.0f} ({seconds / ours:.1f}×)" for seconds in plain)
        return method, cell(goal), cell(scored(method, "muon", steps)), f"{steps:,}", f"{ours:,.0f}", *times

    describe_machine(device)
    header = "", "Plain: validation, test", "Ours", "Our steps", "Our seconds", "Plain", "Plain with PIL"
    table(header, map(row, methods.split(",")))
    if long:
        cells = cell(scored("supervised", "sgd", long, 0.1)), cell(scored("supervised", "muon", long))
        table(("Validation, test", "sgd", "Default"), [(f"{long:,} steps", *cells)])
