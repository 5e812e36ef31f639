"""How often suggestions find planted effects, and how often pure noise gets one, on made-up records."""

from benchmarks.common import table
from ktgraph.analysis.suggestions import suggest
from ktgraph.space.named import load_space
from ktgraph.utils.text import percent
from tests.made_up_study import made_up_draws, with_pure_noise

EXPECTED = ["aux.model=wrn28_2", "label-to-aux.gate=through", "aux-to-target.gate=through,positive_linear"]
NOISE_CASES = [  # space, nodes, draws, and the number of different errors if they tie
    ("semi-supervised", 2, 40, 4),
    ("semi-supervised", 2, 300, None),
    ("semi-supervised", 5, 300, None),
    ("collaborative", 3, 1000, 20),
    ("collaborative", 2, 3000, None),
]


def planted(studies: int = 40) -> None:
    """How often three planted effects are found, and in order of size."""
    space, rows = load_space("collaborative"), []
    for draws in (100, 300, 1000, 3000):
        found = [[s.keep for s in suggest(made_up_draws(space, draws, seed))] for seed in range(studies)]
        counts = (
            sum(keeps[:1] == EXPECTED[:1] for keeps in found),
            sum(keeps[:3] == EXPECTED for keeps in found),
            sum(not set(keeps) <= set(EXPECTED) for keeps in found),
        )
        rows.append((f"{draws:,}", *(f"{count}/{studies}" for count in counts)))
    table(("Draws", "Largest first", "All three in order", "Any other suggestion"), rows)


def noise(studies: int = 1000) -> None:
    """How often pure noise gets a suggestion. Every 100 studies have fresh draws, and each fresh errors."""
    rows = []
    for name, nodes, count, levels in NOISE_CASES:
        space, alarms = load_space(name, nodes=nodes), 0
        for seed in range(studies):
            if seed % 100 == 0:
                draws = made_up_draws(space, count, seed, planted={})
            alarms += bool(suggest(with_pure_noise(draws, seed, levels)))
        sizes = len(space.choices), count, len(set(draws.trials)), levels or "–"
        rows.append((f"{name}, {nodes} nodes", *sizes, percent(alarms / studies)))
    table(("Space", "Choices", "Draws", "Graphs", "Error levels", "Suggested"), rows)


def main():
    planted()
    noise()
