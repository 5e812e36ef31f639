"""Search a variant of the space `solved` over tasks cut from six data sets, and write the prior that it gives.

Only training splits are used. Graphs are drawn at random, so that which were tried owes nothing to any data set.
OUT gets `prior.json`, and in `without` a prior for each photo set that was made without it.
"""

from pathlib import Path

import ktgraph
from benchmarks.accuracy.photos import SETS as PHOTOS
from benchmarks.priors._cuts import Cut, write
from ktgraph.analysis.priors import prior_of

# Other graphs overrule the labels where classes look alike. Here a head on the outputs alone labels the pool, as
# those tell objects apart best, and a target that also knows texture keeps close to its labels.
CHOICES = {
    "target.layers": ("all",),
    "target.focus": ("0", "10"),
    "target.decay": ("0.1", "0.3"),
    "aux1.layers": ("output",),
    "aux1.backbones": ("all",),
    "aux1.focus": ("0",),
    "aux1.decay": ("0.1", "0.3", "1"),
    "aux1-to-target.gate": ("surer", "through"),
    "aux1-to-target.share": ("0.5", "0.8"),
    "aux1-to-target.weight": ("1", "3"),
    "target-to-target.gate": ("cutoff",),
    "target-to-aux1.gate": ("cutoff",),
}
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


def main(out: Path, photos: Path, cifar100: Path, fashion: Path, trials: int = 100, label_sets: int = 3):
    sources = {name: photos / name for name in PHOTOS} | {"cifar100": cifar100, "fashion": fashion}
    tasks = [write(cut, sources[cut.source], out / "data") | {"label_sets": label_sets} for cut in CUTS]
    study = ktgraph.search(
        out=out / "study",
        space=ktgraph.load_space("solved").with_choices(CHOICES),
        tasks=tasks,
        strategy="random",
        trials=trials,
        precision="int8",
        finals=1,
    )
    prior_of(study).write(out / "prior.json")
    for name in PHOTOS:
        without = prior_of(study, lambda task, name=name: not task.startswith(name))
        without.write(out / "without" / f"{name}.json")
    print(study.result["verdict"])
