"""Spaces in which every graph has been trained, on several seeds and at several lengths."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.common import LINEAR_HEADS
from ktgraph.graph.canonical import key_of_canonical
from ktgraph.space.space import Space

FOLDER = Path(__file__).parent
SEEDS = 5
SHORTER = (9, 3)
CURVE = (27, 16, 9, 8, 4, 3, 2)  # a curve is scored after 1/27 of the run, and so on
SCALE = 10_000  # scores are stored as whole numbers


@dataclass(frozen=True)
class Recipe:
    data: str
    space: str
    keep: tuple[str, ...]
    aux_models: tuple[str, ...]
    split: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)


ONE_TEACHER = ("aux.pretrained=yes", "node-to-node.gate=through,cutoff,threshold,positive_linear")
RECIPES = {
    "scratch": Recipe(
        "digits",
        "semi-supervised",
        ONE_TEACHER,
        ("tiny", "ema"),
        {"labels": 30, "val": 500},
        {"model": "tiny", "steps": 216, "batch_size": 16, "lr": 0.05, "precision": "bf16"},
    ),
    "collaborative": Recipe(
        "cifar",
        "collaborative",
        (),
        ("linear",),
        {"labels": 500, "val": 1000},
        {**LINEAR_HEADS, "steps": 108, "batch_size": 32, "draws": 3, "precision": "bf16"},
    ),
    "heads": Recipe(
        "cifar",
        "semi-supervised",
        ONE_TEACHER,
        ("linear", "ema"),
        {"labels": 300, "val": 1000},
        {**LINEAR_HEADS, "steps": 162, "batch_size": 32, "draws": 3, "precision": "bf16"},
    ),
    "extended": Recipe(
        "cifar",
        "extended",
        (
            "aux.pretrained=yes",
            "label-to-target.gate=through,negative_linear",
            "node-to-node.loss=kl,pseudo",
            "node-to-node.temperature=1",
            "node-to-node.threshold=0.8",
            "target-to-target.gate=cutoff,through,threshold,flexmatch,softmatch",
            "target-to-target.view=strong",
            "target-to-target.weight=1,3",
            "aux-to-target.gate=cutoff,through,threshold,positive_linear",
            "aux-to-target.view=weak,strong",
            "aux-to-target.weight=1",
        ),
        ("linear", "ema"),
        {"labels": 600, "val": 1200, "split_seed": 1},
        {**LINEAR_HEADS, "steps": 162, "batch_size": 32, "draws": 3, "precision": "bf16"},
    ),
}
HELD_OUT = "extended"  # no setting of `auto` was chosen on it


def fractions(steps, divisors):
    return [math.ceil(steps / divisor) for divisor in divisors]


class Table:
    def __init__(self, name):
        stored = np.load(FOLDER / f"{name}.npz")
        about = json.loads(str(stored["about"]))
        self.name, self.space = name, Space.from_dict(about["space"])
        self.model, self.steps = about["settings"]["model"], about["settings"]["steps"]
        self.validated = about["validated"]
        self.graphs = {key_of_canonical(graph): graph for graph in self.space.graphs(self.model)}
        self.rows = {f"{key:016x}": row for row, key in enumerate(stored["keys"].tolist())}
        self.full = stored["full"] / SCALE  # seeds × graphs
        self._scores = {(self.steps, self.steps): self.full}
        for length, scores in zip(fractions(self.steps, SHORTER), stored["short"], strict=True):
            self._scores[length, length] = scores / SCALE
        for stop, scores in zip(fractions(self.steps, CURVE), stored["curves"], strict=True):
            self._scores[self.steps, stop] = scores / SCALE
        # Building and scoring cost the same at any length, and are what a short run does not save.
        seconds, ninth = stored["seconds"].astype(float), fractions(self.steps, SHORTER)[0]
        each_step = (seconds.mean() - about["shortest_seconds"]) / (self.steps - ninth)
        self.full_run = seconds.mean()
        self._each_stop = self.full_run - each_step * self.steps
        self._each_step = each_step * seconds / self.full_run

    def score(self, key, seed, steps, stop):
        return float(self._scores[steps, stop][seed, self.rows[key]])

    def seconds(self, key, steps):
        """Of training for so many steps and then scoring."""
        return self._each_stop + steps * self._each_step[self.rows[key]]
