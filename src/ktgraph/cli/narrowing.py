"""The commands of the narrowing loop: analyze, narrow, ui and report."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ktgraph
from ktgraph.cli.options import STUDY, Output, argument, command, option
from ktgraph.cli.output import print_lines, print_table
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import elapsed, percent, rough_count

if TYPE_CHECKING:
    from ktgraph.analysis.rounds import Analysis

BAR_WIDTH = 16


@command()
def analyze(
    study: Path = STUDY, plots: Path | None = option("--plots", "DIR", "Also save the plots here, as SVG.")
) -> Output:
    """Show each round's errors, the effect of each choice, and what to narrow next."""
    analysis = ktgraph.analyze(study)
    if plots:
        say(f"Saved {len(ktgraph.save_plots(study, plots))} plots in {plots}.")
    yield analysis.to_dict()
    _print_rounds(analysis)
    if analysis.sample.n and analysis.effects:
        _print_effects(analysis)
    _print_suggestions(analysis)


@command("keep")
def narrow(
    study: Path = STUDY,
    auto: bool = option("--auto", None, "Follow the best suggestion, if there is one."),
    undo: bool = option("--undo", None, "Go back one round. No trial is lost."),
    **options: Any,
) -> Output:
    """Start a new round on a narrower space, or undo the current round."""
    keep = options.get("keep", ())
    if bool(keep) + auto + undo != 1:
        raise InputError("give one of --keep CHOICE=V1,V2, --auto and --undo.")
    changed = ktgraph.undo(study) if undo else ktgraph.narrow(study, keep, auto)
    round = changed or (unchanged := ktgraph.analyze(study)).round
    size = f"{round.space.combinations:,} combinations"
    yield {
        "round": round.name,
        "started": bool(changed) and not undo,
        "keep": list(round.keep),
        "combinations": round.space.combinations,
        "advice": None if changed else unchanged.advice,
    }
    if not changed:
        _print_suggestions(unchanged)
        print_lines("No round was started.")
    elif undo:
        print_lines(f"Back at round {round.name}, with {size}. Every trial is kept.")
    else:
        print_lines(f"Round {round.name} keeps {' and '.join(round.keep)}, which leaves {size}.")
        print_lines(f"Search it: ktgraph search --out {shlex.quote(str(study))}")


def ui(
    folder: Path = argument("STUDY|IMAGES", "A study, or a folder of images to label."),
    port: int = option("--port", "N", "The port on 127.0.0.1. 0 takes a free one.", 0),
    backbone: str | None = option("--backbone", "A,B|none", "For a folder of images. Default: a search's."),
    plugin: list[Path] = option("--plugin", "FILE.py", "Your own models, gates and losses. Repeatable."),
) -> None:
    """Label images, read a result, narrow and search, in a browser on this machine."""
    ktgraph.serve(folder, port, plugins=plugin or (), backbone=backbone)


@command("plugin")
def report(
    study: Path = STUDY,
    out: Path = option("--out", "FILE.html", "The page to write.", ...),
    evaluation: Path | None = option(
        "--evaluation", "FILE.json", "What `evaluate --json` printed, to show too."
    ),
    no_images: bool = option("--no-images", None, "Leave the photos out."),
) -> Output:
    """Write the study as one self-contained page."""
    size = ktgraph.report(study, out, evaluation=evaluation, images=not no_images).stat().st_size
    yield {"out": str(out), "bytes": size}
    print_lines(f"Wrote {out} ({size / 1000:,.0f} kB).")


def _print_rounds(analysis: Analysis) -> None:
    def error_at(edf: list[tuple[float, float]], share: float) -> str:
        return percent(next((error for error, reached in edf if reached >= share), None))

    print_lines(
        "Quartiles of the validation error of each round's draws, which are graphs picked at random\n"
    )
    rows = [
        (
            round.name,
            "\n".join(round.keep) or "everything",
            *map(rough_count, (round.space.combinations, sample.n, sample.draws.steps)),
            *(error_at(sample.edf, share) for share in (0.25, 0.5, 0.75)),
        )
        for round, sample in analysis.rounds
    ]
    print_table(("Round", "Keeps", "Space", "Draws", "Steps", "25%", "50%", "75%"), rows, left=(0, 1))
    if analysis.caveat:
        print_lines(f"\n{analysis.caveat}")
    print_lines("")


def _print_effects(analysis: Analysis) -> None:
    print_lines(
        f"Choices in round {analysis.round.name}, by effect. Low: the share of draws in the best quarter.\n"
    )
    shares = [value.low_share or 0 for effect in analysis.effects for value in effect.values]
    rows = []
    for effect in analysis.effects:
        for place, value in enumerate(sorted(effect.values, key=lambda value: -(value.low_share or 0))):
            bar = "━" * round(BAR_WIDTH * (value.low_share or 0) / max(*shares, 0.5))
            span = "–".join(f"{100 * end:.0f}" for end in value.interval)
            numbers = value.graphs, percent(value.median_error), percent(value.low_share), span
            rows.append(("" if place else effect.choice, value.value, *numbers, bar))
    print_table(
        ("Choice", "Value", "Graphs", "Median error", "Low", "95% interval", ""), rows, left=(0, 1, 6)
    )
    print_lines("")


def _print_suggestions(analysis: Analysis) -> None:
    if analysis.advice:
        print_lines(analysis.advice)
        if missing := analysis.shortfall:
            time = f", in about {elapsed(missing.seconds)}" if missing.seconds else ""
            print_lines(f"About {missing.more:,} more may give one{time}: {analysis.more_draws}")
        return
    print_lines("Suggestions, best first\n")
    for place, found in enumerate(analysis.suggestions, 1):
        lost = analysis.ranks(found.excluded_leaders)
        print_lines(f"{place}. {found.keep}")
        print_lines(f"   low-error share 25% → {found.low_share:.0%}, confidence {percent(found.confidence)}")
        print_lines(
            f"   leaves {rough_count(found.combinations)} combinations; excludes {lost or 'no leader'}"
        )
    print_lines(
        f"\nNext: ktgraph narrow {analysis.folder} --keep {shlex.quote(analysis.suggestions[0].keep)}"
    )
