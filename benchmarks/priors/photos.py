"""Search the space `solved` over tasks cut from six data sets, and write the prior that it gives.

Only training splits are used. Graphs are drawn at random, so that which were tried owes nothing to any data set.
OUT gets `prior.json`, and in `without` a prior for each photo set that was made without it.
"""

from pathlib import Path

import ktgraph
from benchmarks.priors._cuts import Cut, write
from ktgraph.analysis.priors import prior_of

PHOTOS = ("clothing", "grocery", "solar", "tiles")
CUTS = (
    Cut("clothing", 900),
    Cut("clothing", 500, 4, skew=5),
    Cut("grocery", 1200, per_class=(2, 5)),
    Cut("grocery", 600, 20, per_class=(2, 5, 10)),
    Cut("solar", 800),
    Cut("solar", 600, skew=4),
    Cut("tiles", 891),
    Cut("tiles", 600, 3),
    Cut("cifar100", 1200, per_class=(2, 5)),
    Cut("cifar100", 700, 10, skew=6),
    Cut("fashion", 700),
    Cut("fashion", 500, 4, skew=4),
)


def main(out: Path, photos: Path, cifar100: Path, fashion: Path, trials: int = 400, label_sets: int = 3):
    sources = {name: photos / name for name in PHOTOS} | {"cifar100": cifar100, "fashion": fashion}
    tasks = [write(cut, sources[cut.source], out / "data") | {"label_sets": label_sets} for cut in CUTS]
    study = ktgraph.search(
        out=out / "study", tasks=tasks, strategy="random", trials=trials, precision="int8", finals=1
    )
    prior_of(study).write(out / "prior.json")
    for name in PHOTOS:
        without = prior_of(study, lambda task, name=name: not task.startswith(name))
        without.write(out / "without" / f"{name}.json")
    print(study.result["verdict"])
