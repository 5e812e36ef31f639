"""A study's `best/` folder, and the earlier winners that it keeps, one for each round."""

import shutil
from pathlib import Path

from ktgraph.folders import read_manifest

BEST, EARLIER = "best", "earlier"


def install(study: Path, run: Path) -> None:
    """Make `run` the winner. Between the two renames there is no `best/`, but there is never half of one."""
    _retire(study)
    run.rename(study / BEST)


def restore(study: Path, round: str | None) -> None:
    """Make that round's winner `best/` again. With no round, there is no winner."""
    if (study / BEST).exists() and read_manifest(study / BEST, "run")["round"] == round:
        return
    _retire(study)
    if round and (study / EARLIER / round).exists():
        (study / EARLIER / round).rename(study / BEST)


def _retire(study: Path) -> None:
    if (study / BEST).exists():
        place = study / EARLIER / read_manifest(study / BEST, "run")["round"]
        place.parent.mkdir(exist_ok=True)
        shutil.rmtree(place, ignore_errors=True)
        (study / BEST).rename(place)
