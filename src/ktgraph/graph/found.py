"""The methods that ktgraph's own searches over many tasks found. The best lead the priors in `store/shipped`."""

from collections.abc import Callable

from ktgraph.graph.canonical import canonical
from ktgraph.graph.graph import LABEL, Graph
from ktgraph.graph.nodes import ALL, TARGET, Network
from ktgraph.models.registry import RIDGE


def texture_student(aux: str | None = None) -> Graph:
    """A solved head on the outputs teaches itself, and then one that also reads the inner layers."""
    teacher = Network("teacher", RIDGE, focus=0, decay=0.3)
    graph = Graph((Network(TARGET, RIDGE, layers=ALL, focus=0, decay=0.1), teacher))
    graph = graph.with_edge(LABEL, TARGET).with_edge(LABEL, "teacher")
    graph = graph.with_edge(
        "teacher", "teacher", loss="pseudo", gate="surer", share=0.3, view="weak", weight=3
    )
    return graph.with_edge("teacher", TARGET, loss="kl", view="weak")


def second_opinion(aux: str | None = None) -> Graph:
    """A solved head on one backbone gives soft labels to a solved head on every layer of them all."""
    graph = Graph(
        (Network(TARGET, RIDGE, layers=ALL, decay=0.3), Network("other", RIDGE, backbones="2", focus=0))
    )
    graph = graph.with_edge(LABEL, TARGET).with_edge(LABEL, "other")
    graph = graph.with_edge("other", "other", loss="kl", gate="surer", view="weak", weight=0.3)
    graph = graph.with_edge(TARGET, "other", loss="pseudo", view="weak", weight=0.3)
    return graph.with_edge("other", TARGET, loss="kl", view="weak", weight=3)


def sure_exchange(aux: str | None = None) -> Graph:
    """The same two heads, which pass each other only the images that they are surer of."""
    other = Network("other", RIDGE, backbones="2", layers=ALL, focus=30, decay=3)
    graph = Graph((Network(TARGET, RIDGE, layers=ALL, decay=3), other))
    graph = graph.with_edge(LABEL, TARGET).with_edge(LABEL, "other")
    for source in (TARGET, "other"):
        graph = graph.with_edge(source, "other", loss="pseudo", gate="surer", share=0.3, view="weak")
    return graph.with_edge("other", TARGET, loss="kl", gate="surer", share=0.8, view="weak", weight=3)


def average_start(aux: str | None = None) -> Graph:
    """A light FreeMatch, in which a moving average also gives pseudo-labels, less and less."""
    graph = Graph((Network(TARGET),)).with_edge(LABEL, TARGET).with_node("average", ema_of=TARGET)
    for source, gate in (("average", "negative_linear"), (TARGET, "freematch")):
        graph = graph.with_edge(source, TARGET, loss="pseudo", gate=gate, view="strong", weight=0.3)
    return graph


FOUND: dict[str, Callable[[str | None], Graph]] = {
    method.__name__.replace("_", "-"): method
    for method in (texture_student, second_opinion, sure_exchange, average_start)
}
BEST_FOUND = {True: "texture-student", False: "average-start"}  # by whether the target is solved


def found_name(form: Graph) -> str | None:
    """For a canonical graph."""
    model = form.target_model or ""
    return next(
        (name for name, method in FOUND.items() if canonical(method(None).with_model(model)) == form), None
    )
