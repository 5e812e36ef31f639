"""A comparison, from its options to its table."""

import itertools
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from ktgraph.comparing.plan import ComparisonPlan, plan_comparison
from ktgraph.comparing.plot import to_plot
from ktgraph.comparing.scores import Cell, Scores, content_key, result_of
from ktgraph.comparing.searches import SEARCHES, Searches
from ktgraph.comparing.table_spec import TableRow, table_spec
from ktgraph.comparing.tables import to_csv, to_latex, to_markdown
from ktgraph.comparing.trainings import train_split
from ktgraph.config.options import CompareOptions, checked
from ktgraph.graph.canonical import canonical
from ktgraph.graph.files import from_dict
from ktgraph.searching.planning.plan import check_search
from ktgraph.store.manifests import ComparisonManifest
from ktgraph.store.results import Comparison
from ktgraph.training.lifecycle import Work
from ktgraph.training.preparing import split
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import write_text
from ktgraph.utils.text import plural

FILES = {"table.csv": to_csv, "table.md": to_markdown, "table.tex": to_latex, "plot.svg": to_plot}


def compare(data: Any = None, *, out: str | Path, **options: Unpack[CompareOptions]) -> Comparison:
    """Train each method at each label count on each seed. Calling it again with the same `out` extends it.

    `methods` lists known methods, graph files and `Graph`s, or maps the rows' names to them. `searched` and
    `searched-N`, for N nodes, run a search at each label count. The `options` are those of `ktgraph compare`.
    """
    started, given = time.monotonic(), checked(CompareOptions, options)
    check_search(given)
    shared = {name: value for name, value in given.items() if name not in ("methods", "labels")}
    with Work(out, ComparisonManifest, shared) as work:
        folder, earlier = work.folder, work.earlier
        plan = plan_comparison(work, work.load(data), table_spec(given, data, earlier), given)
        spec, counts = plan.spec, (f"{count:,}" if count else "the data's own" for count in plan.spec.labels)
        prepared = work.prepare(
            plan.data, plan.setup, None, request=spec.to_dict(plan.setup.settings.aux_models)
        )
        plan = replace(plan, setup=prepared.setup)
        methods, seeds = plural(len(spec.methods), "method"), plural(spec.seeds, "seed")
        say(f"Compare   {methods} at {', '.join(counts)} labels, over {seeds}")
        if plan.setup.models.teachers:  # one may have seen the images that a later seed scores on
            for labels, shift in itertools.product(spec.labels, range(spec.seeds)):
                split(plan.data_for(labels, shift), plan.setup)
        searches = Searches(folder, plan, prepared.manifest.given)
        scores = Scores(folder, prepared.manifest.changed(result=None), started)
        work.begin(scores.manifest)
        try:
            cells = [
                _cell(plan, searches, scores, method, labels)
                for method in spec.methods
                for labels in spec.labels
            ]
        except BaseException as error:
            # The earlier table stays readable. After a refusal, other options can be tried.
            if isinstance(error, InputError) and not (earlier or (folder / SEARCHES).exists()):
                ComparisonManifest.path(folder).unlink()
            elif earlier:
                scores.save(request=earlier.request, result=earlier.result)
            raise
        try:
            # Seed by seed, so that the first hours already touch every cell.
            for shift, labels in itertools.product(range(spec.seeds), spec.labels):
                graphs = {
                    content_key(cell.graph): cell.graph
                    for cell in cells
                    if cell.graph and cell.labels == labels
                }
                train_split(plan, scores, labels, shift, graphs)
        finally:  # after Ctrl-C too, the files show what there is
            result = result_of(scores, cells, spec.seeds)
            for name, render in FILES.items():
                write_text(folder / name, render(result))
            scores.save(result=result)
    return Comparison(folder)


def _cell(
    plan: ComparisonPlan, searches: Searches, scores: Scores, method: TableRow, labels: int | None
) -> Cell:
    graph, found = plan.graphs.get(method.name), None
    if method.source is None:
        found = searches.run(method, labels, scores)
        graph = plan.setup.models.check(canonical(from_dict(found["graph"]))) if found["graph"] else None
    return Cell(method.name, labels, plan.data_for(labels, 0), graph, found)
