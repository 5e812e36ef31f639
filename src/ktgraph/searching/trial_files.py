"""A study's checkpoints, and the weights of the trials that may still be delivered."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import torch

from ktgraph.engine.jobs import Outcome
from ktgraph.engine.scoring import Answers
from ktgraph.models.weights import State, load_tensors, save_tensors
from ktgraph.store.records import Trial

CHECKPOINTS, KEPT = "checkpoints", "weights"
REFIT = "all-labels-"
TRIAL_FILE = re.compile(rf"(?:{REFIT})?(\w+)-\d+-\d+\.safetensors")


class TrialFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def checkpoint(self, trial: Trial, prefix: str = "") -> Path:
        return self.folder / CHECKPOINTS / f"{prefix}{trial.graph_key}-{trial.steps}-{trial.seed}.safetensors"

    def weights(self, trial: Trial) -> Path:
        return self.folder / KEPT / self.checkpoint(trial).name

    def keep(self, trial: Trial, outcome: Outcome) -> None:
        answers = {
            f":{name}": torch.tensor(v) for name, v in outcome.answers._asdict().items() if v is not None
        }
        save_tensors(self.weights(trial), outcome.weights | answers)

    def kept(self, trial: Trial) -> tuple[Answers, State]:
        """The trial's answers on validation, and its target's weights in the first fold."""
        tensors = load_tensors(self.weights(trial))
        found: Any = (tensors.pop(f":{name}", None) for name in Answers._fields)
        return Answers(*(None if each is None else each.numpy() for each in found)), tensors  # type: ignore[arg-type]

    def drop_checkpoints(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self.checkpoint(trial).unlink(missing_ok=True)

    def clear(self, keys: Collection[str], spared: Iterable[Trial] = ()) -> None:
        """Remove every file of these graphs, but the weights of `spared`."""
        wanted = set(map(self.weights, spared))
        for path in (*(self.folder / KEPT).glob("*"), *(self.folder / CHECKPOINTS).glob("*")):
            if (found := TRIAL_FILE.fullmatch(path.name)) and found[1] in keys and path not in wanted:
                path.unlink()
