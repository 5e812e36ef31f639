"""Paper 1's Table 1 in small, and its three claims. It resumes from OUT.

For each label count, the learning rate and the weight decay are tuned on known methods, on validation. Every row then
has them. The searches are timed, so leave the machine to them.
"""

import itertools
import json
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

import ktgraph
from benchmarks.common import (
    LINEAR_HEADS,
    cifar_part,
    describe_machine,
    open_trainer,
    paired,
    side_by_side,
    table,
    train_all,
)
from ktgraph.graph.canonical import canonical
from ktgraph.graph.describe import outline
from ktgraph.graph.files import parse
from ktgraph.graph.graph import LABEL
from ktgraph.graph.nodes import TARGET

CASES = {
    "fashion": {
        "labels": (100, 400, 1600),
        "val": 2000,
        "training": {"model": "tiny", "image_size": 12, "steps": 400, "batch_size": 32},
        "grid": {"lr": (0.05, 0.15), "weight_decay": (5e-4, 2e-3, 8e-3)},
        "search": {"aux_models": "tiny,ema", "budget": "100s"},
    },
    "cifar": {
        "labels": (200, 600, 1800),
        "val": 1500,
        "training": {**LINEAR_HEADS, "draws": 3, "steps": 300},
        "grid": {"lr": (0.02, 0.05, 0.15), "weight_decay": (5e-4, 3e-3, 1e-2)},
        "search": {"aux_models": "linear,ema", "budget": "45s"},
    },
}
PAPER = ("pseudo-label", "pi-model", "mean-teacher", "fixmatch")
LATER = ("uda", "flexmatch", "freematch", "softmatch", "noisy-student")
SEARCHED = ("searched-2", "searched-3")
TUNED_ON = ("supervised", "mean-teacher", "fixmatch", "softmatch")
SEEDS, TUNING_SEED = 5, 500
GATES = {"early": "negative_linear", "late": "positive_linear"}


def validated(source, case, labels, settings):
    data = ktgraph.load_data(source, labels=labels, val=case["val"], split_seed=TUNING_SEED)
    trainer = open_trainer(data, **case["training"], **settings)
    graphs = [canonical(ktgraph.load_graph(name).with_model(trainer.settings.model)) for name in TUNED_ON]
    outcomes = train_all(trainer, graphs, trainer.settings.steps, TUNING_SEED)
    return np.mean(
        [each.answers.predictions == trainer.splits.labels[trainer.splits.validated] for each in outcomes]
    )


def tuned(source, case, path):
    if not path.exists():
        grid = [
            dict(zip(case["grid"], each, strict=True)) for each in itertools.product(*case["grid"].values())
        ]
        scores = side_by_side(validated, [(source, case, n, each) for n in case["labels"] for each in grid])
        path.write_text(json.dumps([grid[i] for i in np.reshape(scores, (-1, len(grid))).argmax(1)]))
    return json.loads(path.read_text())


def with_label_gate(graph, gate):
    others = tuple(edge for edge in graph.edges if (edge.source, edge.receiver) != (LABEL, TARGET))
    return replace(graph, edges=others).with_edge(LABEL, TARGET, gate=gate)


def column(source, case, labels, settings, out):
    """The rows by name. `early` and `late` are the two-node graph with another gate on the target's labels."""
    options = case["training"] | case["search"] | settings | {"val": case["val"], "space": "extended"}
    methods = {name: name for name in ("supervised", *PAPER, *LATER, *SEARCHED)}
    rows = ktgraph.compare(source, out=out, methods=methods, labels=[labels], seeds=SEEDS, **options).rows
    found = parse(next(row["graph"] for row in rows if row["method"] == SEARCHED[0]))
    methods |= {name: with_label_gate(found, gate) for name, gate in GATES.items()}
    comparison = ktgraph.compare(out=out, methods=methods)
    return {row["method"]: row for row in comparison.rows}, comparison.result["seconds"]


def strongest(rows, names):
    return rows[max(names, key=lambda name: np.mean(rows[name]["scores"]))]  # on validation


def report(labels, columns, settings):
    def cell(row):
        return f"{100 * row['mean']:.1f} ± {100 * row['std']:.1f}"

    def lead(one, other):
        return paired(one["accuracies"], other["accuracies"])

    lines = {f"`{name}`": lambda rows, name=name: cell(rows[name]) for name in ("supervised", *PAPER)}
    lines["The strongest later method"] = lambda rows: "{} `{method}`".format(
        cell(strongest(rows, LATER)), **strongest(rows, LATER)
    )
    for name in SEARCHED:
        lines[f"Searched, {name[-1]} nodes"] = lambda rows, name=name: cell(rows[name])
    lines |= {
        "2 nodes, less the best of the four": lambda r: lead(r["searched-2"], strongest(r, PAPER)),
        "2 nodes, less the best of all": lambda r: lead(r["searched-2"], strongest(r, PAPER + LATER)),
        "3 nodes, less 2": lambda r: lead(r["searched-3"], r["searched-2"]),
        "Labels early, less late": lambda r: lead(r["early"], r["late"]),
    }
    tuning = [
        "Learning rate, weight decay",
        *(f"{each['lr']:g}, {each['weight_decay']:g}" for each in settings),
    ]
    table(
        ["Labels", *(f"{n:,}" for n in labels)],
        [*([title, *map(line, columns)] for title, line in lines.items()), tuning],
    )
    table(
        ("Labels", "Nodes", "Graphs tried", "Gain claimed", "Graph"),
        (
            (
                n,
                name[-1],
                row["search"]["graphs"],
                row["search"]["gain"]["claimed"],
                outline(parse(row["graph"])),
            )
            for n, rows in zip(labels, columns, strict=True)
            for name in SEARCHED
            for row in [rows[name]]
        ),
    )


def main(name: Literal["fashion", "cifar"], source: str, out: Path):
    case, out = CASES[name], out / name
    out.mkdir(parents=True, exist_ok=True)
    source = cifar_part(source, out) if name == "cifar" else source
    describe_machine()
    settings = tuned(source, case, out / "tuned.json")
    columns, seconds = zip(
        *(
            column(source, case, labels, each, out / str(labels))
            for labels, each in zip(case["labels"], settings, strict=True)
        ),
        strict=True,
    )
    report(case["labels"], columns, settings)
    print(f"\n{sum(seconds) / 60:.0f} minutes, without the tuning.")
