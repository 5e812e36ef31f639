"""Draws and whole studies with planted effects, made without training anything."""

import random
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from ktgraph.config.images import Preparation
from ktgraph.config.options import Settings
from ktgraph.graph.canonical import canonical, key_of_canonical
from ktgraph.graph.files import to_dict
from ktgraph.graph.graph import Graph
from ktgraph.graph.methods import METHODS
from ktgraph.inference.run import Study
from ktgraph.space.named import load_space
from ktgraph.space.space import Combination, Space, role
from ktgraph.store.manifests import DataRecord, FinalsSize, FirstRound, SearchRecord, StudyManifest
from ktgraph.store.records import Draws, Records, Round, Trial
from ktgraph.store.results import RECORDS

MODEL = "resnet32"
# What a role's value adds to the score when all its choices take it: paper 2's findings, largest first.
PLANTED = {
    "aux.model=wrn28_2": 0.04,
    "label-to-aux.gate=through": 0.02,
    "aux-to-target.gate=cutoff": -0.015,
}
NOISE = 0.02


def scorer(space: Space, planted: Mapping[str, float]) -> Callable[[Combination], float]:
    terms = []
    for restriction, size in planted.items():
        name, value = restriction.split("=")
        members = [choice for choice in space.choices if role(choice) == name]
        terms += [(member, value, size / len(members)) for member in members]
    return lambda drawn: 0.7 + sum(size for member, value, size in terms if drawn[member] == value)


def made_up_draws(space: Space, count: int, seed: int, planted: Mapping[str, float] = PLANTED) -> Draws:
    """As in a search, a graph that is drawn again gets its first score."""
    generator, expected = random.Random(seed), scorer(space, planted)
    trials: dict[Graph, tuple[int, float]] = {}
    choices, scored = [], []
    while len(choices) < count:
        drawn = space.draw(generator)
        if graph := space.graph(drawn):
            scored.append(trials.setdefault(graph, (len(trials), generator.gauss(expected(drawn), NOISE))))
            choices.append([values.index(drawn[name]) for name, values in space.choices.items()])
    ids, scores = np.array(scored).reshape(count, 2).T
    matrix = np.array(choices, np.uint8).reshape(count, len(space.choices))
    return Draws(space, 100, matrix, 1 - scores, ids.astype(int))


def with_pure_noise(draws: Draws, seed: int, levels: int | None = None) -> Draws:
    """The same draws with a random error for each trial: skewed, or on a few `levels` with many ties."""
    generator, trials = np.random.default_rng(seed), draws.trials.max() + 1
    errors = generator.integers(levels, size=trials) / levels if levels else generator.beta(1, 4, trials)
    return replace(draws, errors=errors[draws.trials])


def made_up_study(
    folder: Path,
    trials: int = 600,
    *,
    space: Space | None = None,
    planted: Mapping[str, float] = PLANTED,
    classes: tuple[str, ...] = ("cat", "dog", "fox"),
    finished: bool = True,
) -> Study:
    known = {name: canonical(method(None).with_model(MODEL)) for name, method in METHODS.items()}
    summary = {"classes": list(classes), "labelled": 300, "unlabelled": 0, "val": 300, "test": 0}
    first = Round("A", None, space or load_space("collaborative"), trials=trials or None, seconds=trials)
    StudyManifest(
        classes=list(classes),
        data=DataRecord(origin=None, options={}, fingerprint="", summary=summary),
        settings=Settings(
            MODEL, "none", 32, (32, 32), Preparation(), (), 0.1, 0, "fp32", "fp32", "cpu", steps=100
        ),
        given={},
        teachers=[],
        dependencies={},
        versions={},
        threads=1,
        search=SearchRecord(
            asked_space=first.space,
            nodes=2,
            format=FinalsSize(seeds=5, challengers=3, known=2),
            slowness=1,
            first_round=FirstRound(space=first.space, budget=None, trials=first.trials),
            strategy="random",
            finals=5,
        ),
        known_methods={key_of_canonical(graph): name for name, graph in known.items()},
    ).write(folder)
    with closing(Records(folder / RECORDS, create=True)) as records:
        records.save_round(first)
    study = Study(folder)
    add_trials(study, trials, planted=planted)
    if finished and trials:
        with study.records() as records:
            records.save_round(replace(first, result=_result(records, known, summary)))
    return study


def add_trials(study: Study, count: int, *, planted: Mapping[str, float] = PLANTED, steps: int = 100) -> None:
    """Draw in the current round until `count` new graphs have a score."""
    with study.records() as records, records.transaction():
        round, earlier = records.current_round(), records.trials()
        generator, expected = random.Random(len(earlier)), scorer(round.space, planted)
        ids = {trial.graph_key: trial.id for trial in earlier if trial.steps == steps}
        draws, added = [], 0
        while added < count:
            drawn = round.space.draw(generator)
            if not (graph := round.space.graph(drawn, MODEL)):
                continue
            if (key := key_of_canonical(graph)) not in ids:
                added += 1
                ids[key] = len(earlier) + added
                score = generator.gauss(expected(drawn), NOISE)
                records.save_graph(key, graph)
                records.save_trial(
                    Trial(ids[key], round.name, "uniform", key, "complete", steps, 0, score, 1, steps)
                )
            draws.append((ids[key], drawn))
        records.save_draws(round, draws)
        for trial in records.leaders(10):
            records.save_trial(trial, history=_history(records.graph(trial.graph_key), trial))


def _history(graph: Graph, trial: Trial) -> dict:
    times = np.linspace(0.1, 1, 10)
    rates = {"positive_linear": times, "negative_linear": 1 - times, "threshold": times**2}
    return {
        "step": (times * trial.steps).round().tolist(),
        "val_accuracy": [None, *(trial.score * times[1:] ** 0.3)],
        "edges": [
            dict(zip(("source", "receiver", "loss", "gate", "view"), edge, strict=False))
            | {
                "mean_loss": (1 / (1 + 4 * times)).tolist(),
                "pass_rate": rates.get(edge.gate, times**0).tolist(),
            }
            for edge in graph.edges
        ],
    }


def _result(records: Records, known: dict[str, Graph], summary: dict) -> dict:
    def entry(graph: Graph, method: str | None, score: float) -> dict:
        return {
            "graph_key": key_of_canonical(graph),
            "method": method,
            "score": score,
            "interval": [score - 0.03, score + 0.03],
            "val_accuracy": score,
            "test_accuracy": None,
            "seeds": 5,
            "graph": to_dict(graph),
            "recall": {name: [round(100 * score), 100] for name in summary["classes"]},
        }

    size = len(summary["classes"])
    best = entry(records.graph(records.leaders(1)[0].graph_key), None, 0.8)
    best["confusion"] = np.where(np.eye(size), 80, 20 // (size - 1)).tolist()
    baseline, supervised = (
        entry(known["fixmatch"], "fixmatch", 0.73),
        entry(known["supervised"], "supervised", 0.68),
    )
    return {
        "trials": len(records.trials()),
        "seconds": 60.0,
        "data": summary,
        "round": "A",
        "seeds": [1, 2, 3, 4, 5],
        "metric": "balanced-accuracy",
        "validation": {"images": 300, "folds": 1},
        "verdict": "A searched graph beats the best known method.",
        "notes": ["These scores are made up."],
        "best": best,
        "baseline": baseline,
        "supervised": supervised,
        "finalists": [best, baseline, supervised],
    }
