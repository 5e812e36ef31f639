"""What the commands in docs/papers.md would cost here, from under a minute of timed steps.

Each model is timed in two graphs, which gives its time for an image in training and in a pass without gradients.
A graph then costs the sum of its nodes' passes. Nodes that a cohort shares, scoring and finals are left out.
"""

import itertools
import random
import statistics
from pathlib import Path

import ktgraph
from benchmarks.common import describe_machine, open_trainer, table, timed
from ktgraph.engine.plan import plan_of
from ktgraph.graph.canonical import canonical, key_of_canonical
from ktgraph.searching.strategies.asha import Asha

GRAPH = Path(__file__).parents[2] / "examples" / "paper1-10000-labels.yaml"
TARGET, MODELS = "resnet32", ("resnet32", "resnet18", "wrn28_2", "wrn28_6")
KNOWN = ("supervised", "pseudo-label", "pi-model", "mean-teacher", "fixmatch")
STEPS_1, LABEL_COUNTS, SEEDS, TRIALS = 30_000, 5, 3, 15_000
STEPS_2 = 125_000
# Each round of paper 2: what it adds to the restrictions, and its graphs. C's are all that it has, and include X's.
ROUNDS = (("A", [], 3_616), ("B", ["aux.model=wrn28_2"], 3_055), ("C", ["label-to-aux.gate=through"], 857))
# Of a full run, on average.
ASHA_SHARE = (1 + Asha.rungs * (Asha.eta - 1) / Asha.eta) / Asha.eta**Asha.rungs
SECONDS_EACH, SAMPLED = 1.5, 500


def form_of(method, model=TARGET):
    return canonical(ktgraph.load_graph(method).with_model(model))


def step_seconds(trainer, form):
    plan = plan_of(form)
    untrained = {
        key: trainer.models.build(node.model, 0, [0]).state_dict()
        for key, node in plan.nodes.items()
        if node.node.kind == "pretrained"
    }
    cohort = trainer.cohort([plan], 0, 0, STEPS_1, 1, untrained)

    def each_of(steps):
        stop = cohort.step + steps
        return timed(lambda: [cohort.advance(stop) for _ in range(steps)]) / steps

    each_of(1 if trainer.device.is_host else 10)  # a GPU captures the step first
    once = each_of(1)
    return each_of(steps) if (steps := int(SECONDS_EACH / once)) > 1 else once


class Costs:
    def __init__(self, trainer):
        self.settings, self.training, self.forward = trainer.settings, {}, {}
        labelled, pool = map(self.settings.batch_of, ("labelled", "weak"))
        for model in MODELS:
            alone, with_pool = (
                step_seconds(trainer, form_of(name, model)) for name in ("supervised", "fixmatch")
            )
            self.training[model] = alone / labelled
            self.forward[model] = max(0, with_pool - self.training[model] * (labelled + pool)) / pool

    def step(self, form):
        plan, images = plan_of(form), lambda tensors: sum(map(self.settings.batch_of, tensors))
        return sum(
            self.training[node.model] * images(node.receives)
            + self.forward[node.model] * images(plan.source_only[key])
            for key, node in plan.nodes.items()
        )

    def teachers(self, models):
        return sum(self.training[model] for model in models) * self.settings.batch_size

    def mean_step(self, space):
        """Over distinct graphs, as a search trains each once."""
        generator = random.Random(0)
        draws = filter(None, (space.graph(space.draw(generator), TARGET) for _ in itertools.count()))
        distinct = {key_of_canonical(form): form for form in itertools.islice(draws, SAMPLED)}
        return statistics.mean(map(self.step, distinct.values()))


def commands(costs):
    """Each piece of work, its runs, the seconds of a step in one, and its seconds in all."""
    cells = LABEL_COUNTS * SEEDS
    known = statistics.mean(costs.step(form_of(name)) for name in KNOWN)
    yield "Paper 1, the known methods", len(KNOWN) * cells, known, len(KNOWN) * cells * STEPS_1 * known
    step = costs.step(form_of(GRAPH))
    yield (
        "Paper 1, its 10,000-label graph",
        SEEDS,
        step,
        SEEDS * STEPS_1 * (step + costs.teachers(["wrn28_6"])),
    )
    for nodes in (2, 3):
        step = costs.mean_step(ktgraph.load_space("semi-supervised", nodes=nodes))
        each_count = (TRIALS * ASHA_SHARE + SEEDS) * step + (nodes - 1) * costs.teachers(MODELS[1:])
        yield (
            f"Paper 1, searches at {nodes} nodes",
            LABEL_COUNTS * TRIALS,
            step,
            LABEL_COUNTS * STEPS_1 * each_count,
        )
    space = ktgraph.load_space("collaborative")
    for name, keep, graphs in ROUNDS:
        step = costs.mean_step(space := space.keep(keep))
        yield f"Paper 2, round {name}", graphs, step, graphs * STEPS_2 * step


def main(cifar100: str, device: str = "cpu"):
    describe_machine(device)
    data = ktgraph.load_data(cifar100, labels=2000, val=100)
    trainer = open_trainer(data, model=TARGET, pool_size=2000, device=device)
    costs = Costs(trainer)
    table(
        ("µs an image", "In training", "Without gradients"),
        (
            (model, f"{1e6 * costs.training[model]:,.0f}", f"{1e6 * costs.forward[model]:,.0f}")
            for model in MODELS
        ),
    )
    table(
        ("Work", "Runs", "ms a step", "Days"),
        (
            (name, f"{runs:,}", f"{1e3 * step:,.1f}", f"{total / 86_400:,.1f}")
            for name, runs, step, total in commands(costs)
        ),
    )
    estimated, measured = costs.step(form_of(GRAPH)), step_seconds(trainer, form_of(GRAPH))
    print(
        f"\nA check: the 10,000-label graph takes {1e3 * measured:,.1f} ms a step, estimated at {1e3 * estimated:,.1f}."
    )
