"""Accuracy against compute for each strategy, on each table.

Replays are kept in WORK, so it resumes. Delete the `auto` files there after changing that strategy.
"""

from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import side_by_side, table
from benchmarks.replay.player import Replay
from benchmarks.replay.tables import HELD_OUT, RECIPES, Table
from ktgraph.searching.strategies import STRATEGIES
from ktgraph.utils.plotting import pen, styled, to_svg

SEEDS, FOLDS = 100, 5
FIRST_SEED = 1000  # those below it chose the settings of `auto`
BUDGETS = {
    "random": (12, 25, 50, 100, 200, 400),
    "asha": (12, 25, 50, 100, 200, 400),
    "auto": (12, 18, 25, 35, 50, 70, 100),
    "tpe": (12, 25, 50, 100),
}
FINALISTS = (1, 3, 6)  # one finalist needs no finals
SETTINGS = {
    "random": [{}],
    "asha": [{"eta": eta, "rungs": rungs} for eta, rungs in ((2, 2), (2, 4), (3, 2), (3, 3))],
    "tpe": [{"eta": 3, "rungs": rungs} for rungs in (1, 2)],
    "auto": [{}],
}
TARGETS = {"asha": (4, (100, 200, 400)), "tpe": (2, (50, 100))}  # times less compute, and at which budgets
RESAMPLES = 200
open_table = cache(Table)


def play(path, name, strategy, settings, seeds):
    """Saves seeds × finalists × budgets × (compute, accuracy)."""
    kind, played = type(strategy, (STRATEGIES[strategy],), settings), []
    for seed in seeds:
        replay, picks = Replay(open_table(name), kind, FIRST_SEED + seed), []
        for budget in BUDGETS[strategy]:
            replay.search(budget)
            picks.append([replay.pick(count) for count in FINALISTS])
        played.append(np.swapaxes(picks, 0, 1))
    np.save(path, played)


def cases(work, name, strategy):
    """For each setting, the arguments of `play` for each fold of the seeds."""
    return [
        [
            (work / f"{name}-{strategy}{list(each.values())}-{fold}.npy", name, strategy, each, seeds)
            for fold, seeds in enumerate(np.arange(SEEDS).reshape(FOLDS, -1).tolist())
        ]
        for each in SETTINGS[strategy]
    ]


def contenders(work, name, strategy):
    """TPE is slow to replay, so only the setting that leads on the first fold plays the others."""
    settings = cases(work, name, strategy)
    if strategy != "tpe":
        return settings
    return [max(settings, key=lambda folds: np.load(folds[0][0])[:, :, -2:, 1].mean())]


def play_all(wanted):
    if missing := [case for case in wanted if not case[0].exists()]:
        side_by_side(play, missing)


def replays(work, name, strategy):
    """Seeds × variants × budgets × (compute, accuracy). A variant is a setting with a size of finals."""
    settings = contenders(work, name, strategy)
    return np.concatenate([np.concatenate([np.load(case[0]) for case in folds]) for folds in settings], 1)


def along(variants, grid):
    """Each variant's mean accuracy at each compute."""
    means = variants.mean(0)
    return np.array([np.interp(np.log(grid), np.log(each[:, 0]), each[:, 1], left=np.nan) for each in means])


def curves(played, grid, strategy):
    """Accuracy at each compute: from all the seeds, and then from each bootstrap sample of them.

    A baseline gets the variant that is best at that compute. It is chosen on the other folds of the seeds, so that
    the best of many noisy means does not pass for a gain. `auto` holds no finals.
    """
    played = played[:, : 1 if strategy == "auto" else None]
    folds = np.arange(SEEDS).reshape(FOLDS, -1)
    best = [np.nan_to_num(along(np.delete(played, fold, 0), grid)).argmax(0) for fold in folds]
    columns, generator = np.arange(len(grid)), np.random.default_rng(0)

    def curve(samples):
        return np.mean(
            [along(played[rows], grid)[b, columns] for rows, b in zip(samples, best, strict=True)], 0
        )

    resamples = ([generator.choice(fold, len(fold)) for fold in folds] for _ in range(RESAMPLES))
    return np.array([curve(folds), *map(curve, resamples)])


def needed(auto, grid, accuracy):
    """The compute at which `auto` first reaches this accuracy."""
    return next(iter(grid[auto >= accuracy]), np.inf)


def comparisons(name, played):
    grid = np.geomspace(BUDGETS["auto"][0], BUDGETS["auto"][-1], 100)
    auto = curves(played["auto"], grid, "auto")
    for strategy, (times, budgets) in TARGETS.items():
        theirs = curves(played[strategy], np.array(budgets), strategy)
        ours = curves(played["auto"], np.array(budgets) / times, "auto")
        for budget, accuracy, own in zip(budgets, theirs.T, ours.T, strict=True):
            low, high = 100 * np.quantile((own - accuracy)[1:], (0.025, 0.975))
            ratio = budget / needed(auto[0], grid, accuracy[0])
            yield (
                name,
                f"`{strategy}` at {budget}",
                f"{100 * accuracy[0]:.2f}",
                f"{100 * own[0]:.2f} at {budget // times}",
                f"{100 * (own[0] - accuracy[0]):+.2f} ({low:+.2f} to {high:+.2f})",
                f"{ratio:.1f}×" if ratio else "not reached",
            )


def draw(axes, name, played):
    for place, (strategy, budgets) in enumerate(BUDGETS.items()):
        grid = np.geomspace(budgets[0], budgets[-1], 30)
        found = 100 * curves(played[strategy], grid, strategy)
        axes.plot(grid, found[0], label=strategy, **pen(place))
        band = np.quantile(found[1:], (0.025, 0.975), 0)
        axes.fill_between(grid, *band, color=pen(place)["color"], alpha=0.15, linewidth=0)
    axes.set(xscale="log", xlabel="Compute, in full runs", title=name + " (held out)" * (name == HELD_OUT))
    axes.set_xticks(BUDGETS["asha"], map(str, BUDGETS["asha"]))
    axes.minorticks_off()


def main(work: Path, tables: str = ",".join(RECIPES), plot: Path | None = None):
    names = tables.split(",")
    work.mkdir(parents=True, exist_ok=True)
    play_all(folds[0] for name in names for folds in cases(work, name, "tpe"))
    settings = (folds for each in BUDGETS for name in names for folds in contenders(work, name, each))
    play_all(case for folds in settings for case in folds)
    played = {name: {each: replays(work, name, each) for each in BUDGETS} for name in names}
    header = "Table", "Baseline", "Its accuracy", "`auto`'s", "Difference (95%)", "Compute saved"
    table(header, (row for name in played for row in comparisons(name, played[name])))
    if plot:
        with styled("replay"):
            figure = Figure((11, 3), layout="constrained")
            for name, axes in zip(played, figure.subplots(1, len(played), squeeze=False)[0], strict=True):
                draw(axes, name, played[name])
            figure.axes[0].set_ylabel("Accuracy on unseen seeds, %")
            figure.axes[-1].legend(loc="lower right")
            plot.write_text(to_svg(figure), encoding="utf-8")
