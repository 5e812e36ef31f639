"""The commands of the narrowing loop: analyze, narrow, ui and report."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ktgraph.cli.common import Json, Keep, percent, print_json, print_table

if TYPE_CHECKING:
    from ktgraph.analysis.rounds import Analysis

Folder = Annotated[Path, typer.Argument(metavar="STUDY", help="A study's folder.", show_default=False)]
BAR_WIDTH = 16


def analyze(
    study: Folder,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save the plots in this folder, as SVG.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show each round's errors, the effect of each choice, and what to narrow next."""
    from ktgraph.console import say
    from ktgraph.narrowing import Analyst

    analyst = Analyst(study)
    analysis = analyst.analyze()
    if plots:
        from ktgraph.web.report import save_plots

        say(f"Saved {len(save_plots(analyst.study, plots))} plots in {plots}.")
    if as_json:
        print_json(analysis.to_dict())
        return
    _print_rounds(analysis)
    if analysis.sample.n and analysis.effects:
        _print_effects(analysis)
    _print_suggestions(analysis)


def narrow(
    study: Folder,
    keep: Keep = None,
    auto: Annotated[
        bool, typer.Option("--auto", help="Follow the best suggestion, if there is one.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Go back one round. No trial is lost.")] = False,
    as_json: Json = False,
) -> None:
    """Start a new round on a narrower space, or undo the current round."""
    import shlex

    from ktgraph import narrowing
    from ktgraph.errors import InputError

    if bool(keep) + auto + undo != 1:
        raise InputError("give one of --keep CHOICE=V1,V2, --auto and --undo.")
    changed = narrowing.undo(study) if undo else narrowing.narrow(study, keep or (), auto)
    round = changed or (unchanged := narrowing.analyze(study)).round
    size = f"{round.space.combinations:,} combinations"
    if as_json:
        print_json(
            {
                "round": round.name,
                "started": bool(changed) and not undo,
                "keep": list(round.keep),
                "combinations": round.space.combinations,
                "advice": None if changed else unchanged.advice,
            }
        )
    elif not changed:
        _print_suggestions(unchanged)
        _print("No round was started.")
    elif undo:
        _print(f"Back at round {round.name}, with {size}. Every trial is kept.")
    else:
        _print(f"Round {round.name} keeps {' and '.join(round.keep)}, which leaves {size}.")
        _print(f"Search it: ktgraph search --out {shlex.quote(str(study))}")


def ui(
    study: Folder,
    port: Annotated[int, typer.Option(help="The port on 127.0.0.1. 0 takes a free one.")] = 0,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.py", help="A plugin for the searches that the page starts. Repeatable."),
    ] = None,
) -> None:
    """Analyse, narrow and search in a browser, on this machine only."""
    from ktgraph.web.server import serve

    serve(study, port, plugins=plugin or ())


def report(
    study: Folder,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    as_json: Json = False,
) -> None:
    """Write the study as one self-contained page."""
    from ktgraph.web.report import report

    written = report(study, out)
    if as_json:
        print_json({"out": str(written), "bytes": written.stat().st_size})
    else:
        _print(f"Wrote {written} ({written.stat().st_size / 1000:,.0f} kB).")


def _print_rounds(analysis: Analysis) -> None:
    from ktgraph.web.text import count

    def error_at(edf: list[tuple[float, float]], share: float) -> str:
        return percent(next((error for error, reached in edf if reached >= share), None))

    _print("Quartiles of the validation error of each round's uniform draws\n")
    _print_table(
        ("Round", "Keeps", "Space", "Draws", "Steps", "25%", "50%", "75%"),
        [
            (
                round.name,
                "\n".join(round.keep) or "everything",
                count(round.space.combinations),
                count(sample.n),
                count(sample.draws.steps),
                *(error_at(sample.edf, share) for share in (0.25, 0.5, 0.75)),
            )
            for round, sample in analysis.rounds
        ],
        left=(0, 1),
    )
    if analysis.caveat:
        _print(f"\n{analysis.caveat}")
    _print("")


def _print_effects(analysis: Analysis) -> None:
    _print(
        f"Choices in round {analysis.round.name}, by effect. Low: the share of draws in the best quarter.\n"
    )
    shares = [value.low_share or 0 for effect in analysis.effects for value in effect.values]
    rows = []
    for effect in analysis.effects:
        for place, value in enumerate(sorted(effect.values, key=lambda value: -(value.low_share or 0))):
            bar = "━" * round(BAR_WIDTH * (value.low_share or 0) / max(*shares, 0.5))
            numbers = percent(value.median_error), percent(value.low_share)
            rows.append(("" if place else effect.choice, value.value, *numbers, bar))
    _print_table(("Choice", "Value", "Median", "Low", ""), rows, left=(0, 1, 4))
    _print("")


def _print_suggestions(analysis: Analysis) -> None:
    import shlex

    from ktgraph.web.text import count, ranks

    if analysis.advice:
        _print(analysis.advice)
        if analysis.more_draws:
            _print(f"For more draws: {analysis.more_draws}")
        return
    _print("Suggestions, best first\n")
    for place, found in enumerate(analysis.suggestions, 1):
        lost = ranks(found.excluded_leaders, analysis.leaders)
        _print(f"{place}. {found.keep}")
        _print(f"   low-error share 25% → {found.low_share:.0%}, confidence {percent(found.confidence)}")
        _print(f"   leaves {count(found.combinations)} combinations; excludes {lost or 'no leader'}")
    _print(f"\nNext: ktgraph narrow {analysis.folder} --keep {shlex.quote(analysis.suggestions[0].keep)}")


def _print(line: str) -> None:
    from ktgraph.text import printable

    print(printable(line))


def _print_table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]], left: tuple[int, ...]) -> None:
    from ktgraph.text import printable

    print_table(header, ([printable(cell) for cell in row] for row in rows), left=left)
