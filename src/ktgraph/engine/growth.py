"""Growing images: a network takes its first steps on smaller ones, which teach it nearly as much for far less."""

from ktgraph.config.options import Settings
from ktgraph.models.registry import Model

STAGES = ((0.4, 0.5), (0.3, 0.75), (0.3, 1.0))  # each one's share of the steps, and of an image's side
MEAN_AREA = sum(share * side**2 for share, side in STAGES)
SMALLEST_SIDE = 28  # pixels; smaller images would lose too much


def grows(model: Model, settings: Settings) -> bool:
    return settings.grow_images and model.is_residual


def scale_at(step: int, steps: int) -> float:
    """It counts from the end, so that even the shortest run ends at full size."""
    left: float = steps - 1 - step
    for share, side in reversed(STAGES[1:]):
        if (left := left - share * steps) < 0:
            return side
    return STAGES[0][1]


def usual_steps(start: int, stop: int, steps: int) -> int:
    """How many steps of the run's average cost these ones are worth."""
    return round(sum(scale_at(step, steps) ** 2 for step in range(start, stop)) / MEAN_AREA)
