"""Where a search's gain on photos comes from. Each row adds one thing to the row above.

It has the labels of `accuracy photos`, whose results give the last row and the size of each pool. `priors` is as
there. The best known method is picked in hindsight on the test splits, with or without inner layers, which favours it.
"""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import ktgraph
from benchmarks.accuracy.photos import LABELS, RESULTS, lay_out
from benchmarks.common import paired, side_by_side, table, train_all
from ktgraph.analysis.priors import expected_leads
from ktgraph.config.options import TrainOptions, checked
from ktgraph.data.scoring import labelled_images, listing_to_score
from ktgraph.engine.clock import Clock
from ktgraph.engine.targets import targets_of
from ktgraph.graph.canonical import canonical
from ktgraph.graph.files import parse
from ktgraph.inputs.features import FeatureCache
from ktgraph.searching.planning.budget import known_graphs
from ktgraph.store.priors import Prior
from ktgraph.training.assembly import assemble
from ktgraph.training.defaults import resolve
from ktgraph.training.preparing import open_trainer
from ktgraph.utils.metrics import positions, score

STEPS = {
    "one": "Labels alone, on the first backbone's output",
    "supervised": "On all three outputs",
    "supervised, all layers": "On all their layers",
    "known": "The best known method",
    "prior": "The prior's leading graph",
    "search": "The whole search, with its blend",
}


def reading(form, **settings):
    return canonical(replace(form, nodes=tuple(replace(node, **settings) for node in form.nodes)))


def cell(source, out, count, label_set, pool, prior):
    lay_out(source, out, count, label_set)
    data = ktgraph.load_data(out / "photos")
    setup = resolve(checked(TrainOptions, {"model": "ridge", "precision": "int8"}), data)
    settings = setup.settings
    trainer = open_trainer(
        setup, data.split(settings.decoded_size, max_unlabelled=pool, validate=False), Clock(60)
    )
    graphs, prior = dict(known_graphs(settings).values()), Prior.read(prior)
    graphs |= {f"{name}, all layers": reading(form, layers="all") for name, form in graphs.items()}
    leads = zip(expected_leads(prior, count)[0], prior.graphs, strict=True)
    leader = max((pair for pair in leads if not pair[1].method), key=lambda pair: pair[0])[1]
    graphs |= {"one": reading(graphs["supervised"], backbones="1"), "prior": canonical(parse(leader.graph))}

    listing = listing_to_score(out / "new-photos", data.classes, {})
    test = labelled_images(listing, settings.decoded_size, data.channels, settings.preparation)
    exact, rows = replace(settings, backbone_precision="fp32"), np.arange(len(test.labels))
    features = {
        each.spec.key: torch.from_numpy(
            FeatureCache(each, test, exact, rows[:0], rows).fill(lambda: None)[0]
        ).float()
        for each in setup.backbones
    }
    truth, found = positions(test.classes, data.classes)[test.labels], {}
    for (name, form), outcome in zip(
        graphs.items(), train_all(trainer, list(graphs.values()), 1), strict=True
    ):
        logits = assemble(trainer, targets_of(form, outcome.weights)).after_backbones(None, features)
        found[name] = score("balanced-accuracy", truth, logits.argmax(1).numpy())
    return found


def main(out: Path, priors: Path, parquet_folders: list[Path], label_sets: int = 5):
    searched, names = json.loads(RESULTS.read_text()), [source.name for source in parquet_folders]
    cases = list(itertools.product(LABELS, parquet_folders, range(label_sets)))
    whole = [searched[f"ktgraph {source.name} {count} {number}"] for count, source, number in cases]
    cells = side_by_side(
        cell,
        [
            (
                source,
                out / f"{source.name}-{count}-{number}",
                count,
                number,
                own["unlabelled"],
                priors / f"{source.name}.json",
            )
            for (count, source, number), own in zip(cases, whole, strict=True)
        ],
    )
    found = {name: np.array([each[name] for each in cells]) for name in cells[0]}
    known = max(found.keys() - {"one", "prior"}, key=lambda name: found[name].mean())
    found |= {"known": found[known], "search": np.array([each["test"] for each in whole])}
    by_count = {name: found[name].reshape(len(LABELS), len(names), label_sets) for name in STEPS}
    rows = [
        (title, *(f"{100 * each.mean():.1f}" for each in by_count[name]), paired(found[name], found[above]))
        for (name, title), above in zip(STEPS.items(), ["one", *STEPS], strict=False)
    ]
    table(("Labels a class", *map(str, LABELS), "Over the row above (95%)"), rows)
    print(
        f"\nThe best known method is {known}. The whole search leads it by {paired(found['search'], found['known'])}."
    )
    gains = (by_count["search"] - by_count["supervised"]).mean(2).T
    table(
        ("The whole search, less labels alone on three outputs", *map(str, LABELS)),
        ((name, *(f"{100 * gain:+.1f}" for gain in row)) for name, row in zip(names, gains, strict=True)),
    )
