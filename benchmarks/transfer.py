"""The graphs that `table1` found on each data set, trained on the other.

    python -m benchmarks.transfer OUT

Each goes to the label count of the same rank, with that column's settings and seeds.
"""

import sys
from dataclasses import replace
from pathlib import Path

import ktgraph
from benchmarks.common import describe_machine, paired, table
from benchmarks.table1 import CASES, LATER, PAPER, SEARCHED, strongest
from ktgraph.graph_file import read_graph


def unmodelled(graph):
    return replace(graph, nodes=tuple(node._replace(model=None) for node in graph.nodes))


def rows(out, home, away):
    for here, there in zip(CASES[home]["labels"], CASES[away]["labels"], strict=True):
        files = sorted((out / home / str(here) / "graphs").glob("*.yaml"))
        found = {f"{home}-{path.stem}": unmodelled(read_graph(path)) for path in files}
        methods = {name: name for name in (*PAPER, *LATER, *SEARCHED)} | found
        trained = {
            row["method"]: row for row in ktgraph.compare(out=out / away / str(there), methods=methods).rows
        }
        best = strongest(trained, PAPER + LATER)
        for name in found:
            leads = (paired(trained[name][key], best[key]) for key in ("scores", "accuracies"))
            yield name, f"{away}, {there:,} labels", f"`{best['method']}`", *leads


if __name__ == "__main__":
    describe_machine()
    header = "Graph", "Trained on", "Best known method", "Lead on validation", "Lead on test"
    table(header, (row for pair in (CASES, reversed(CASES)) for row in rows(Path(sys.argv[1]), *pair)))
