"""Paper 2's experiment in small: rounds A, B, C and an exhaustive one, against ASHA with the same compute.

The space is `collaborative` with three nodes, whose two auxiliary models are heads on the default backbone.
Suggestions stand in for the person. It resumes if it is run again.
"""

from pathlib import Path

import numpy as np

import ktgraph
from benchmarks.common import (
    LINEAR_HEADS,
    describe_machine,
    mean_and_spread,
    open_trainer,
    table,
    tested,
    train_all,
)
from ktgraph.graph.canonical import canonical
from ktgraph.graph.describe import outline
from ktgraph.web.report import save_plots

DATA = {"labels": 2000, "val": 2000}
TRAINING = {**LINEAR_HEADS, "aux_models": "linear,mlp", "pool_size": 0, "draws": 3, "steps": 200}
GRAPHS_A_ROUND, MOST_IN_LAST_ROUND = 400, 700


def search(data, out, **options):
    return ktgraph.search(data, out=out, space="collaborative", finals=0, **TRAINING, **options)


def narrowed(data, out):
    study = (
        search(data, out, strategy="random", trials=GRAPHS_A_ROUND)
        if not out.exists()
        else ktgraph.Study(out)
    )
    while len(study.rounds) < 4:
        search(data, out, strategy="random", trials=GRAPHS_A_ROUND)
        space, keep = study.rounds[-1].space, []
        for suggestion in ktgraph.analyze(
            study
        ).suggestions:  # one a round, and for the last as many as it takes
            keep.append(suggestion.keep)
            if len(study.rounds) < 3 or space.keep(keep).distinct <= MOST_IN_LAST_ROUND:
                break
        if not keep:
            break
        ktgraph.narrow(study, keep)
    return search(data, out, strategy="exhaustive")


def compute(study):
    return sum(trial["seconds"] for trial in study.trials())


def winner(study):
    """The best graph that the last round trained or drew."""
    with study.records() as records:
        space = records.current_round().space
        graphs = (records.graph(trial.graph_key) for trial in records.leaders(10**6))
        return next(graph for graph in graphs if space.combination(graph))


def main(cifar100: str, out: Path):
    describe_machine()
    data = ktgraph.load_data(cifar100, **DATA)
    study = narrowed(data, out / "narrowed")
    save_plots(study, out / "plots")
    rows = [
        (
            round.name,
            " ".join(round.keep),
            f"{round.space.distinct:,}",
            sample.n,
            *np.percentile(100 * sample.draws.errors, (10, 50, 90)).round(1),
        )
        for round, sample in ktgraph.analyze(study).rounds
    ]
    table(("Round", "Keeps", "Distinct graphs", "Draws", "Error: 10th percentile", "median", "90th"), rows)

    trials = GRAPHS_A_ROUND
    while compute(asha := search(data, out / "asha", strategy="asha", trials=trials)) < 0.98 * compute(study):
        trials = int(max(trials, asha.result["trials"]) * compute(study) / compute(asha))
    trainer = open_trainer(data, **TRAINING)
    splits, supervised = trainer.splits, canonical(ktgraph.load_graph("supervised").with_model("linear"))
    graphs = {"Narrowed": winner(study), "ASHA": winner(asha), "Supervised": supervised}
    runs = [train_all(trainer, list(graphs.values()), TRAINING["steps"], seed) for seed in range(101, 106)]
    costs = [(len(each.trials()), f"{compute(each):.0f}") for each in (study, asha)] + [("–", "–")]
    rows = []
    for place, (name, graph) in enumerate(graphs.items()):
        val = [(run[place].answers.predictions == splits.labels[splits.val]).mean() for run in runs]
        test = [tested(trainer, graph, run[place].weights) for run in runs]
        rows.append((name, *costs[place], mean_and_spread(val), mean_and_spread(test), outline(graph)))
    table(("Winner, five fresh seeds", "Trials", "Training seconds", "Validation", "Test", "Graph"), rows)
