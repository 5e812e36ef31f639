"""The known methods. Each takes the model of its auxiliary node, if it has one; None means the target's."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ktgraph.graph.canonical import require_trainable
from ktgraph.graph.files import from_dict, read_graph
from ktgraph.graph.found import FOUND
from ktgraph.graph.graph import LABEL, Graph, validate
from ktgraph.graph.nodes import NOT_MODELS, RUN_PREFIX, TARGET, Network
from ktgraph.models.registry import find_model
from ktgraph.utils.errors import InputError, at


def supervised(aux: str | None = None) -> Graph:
    """The target learns from the labels alone."""
    return Graph((Network(TARGET),)).with_edge(LABEL, TARGET)


def fixmatch(aux: str | None = None) -> Graph:
    """Confident predictions on a weak view teach a strong view (Sohn et al., 2020)."""
    return supervised().with_edge(TARGET, TARGET, loss="pseudo", gate="threshold", view="strong")


def pi_model(aux: str | None = None) -> Graph:
    """Two weak views of an image should get the same prediction (Laine and Aila, 2017)."""
    return supervised().with_edge(TARGET, TARGET, loss="kl", view="weak")


def pseudo_label(aux: str | None = None) -> Graph:
    """The target's own most likely class serves as a label (Lee, 2013)."""
    return supervised().with_edge(TARGET, TARGET, loss="pseudo", view="weak")


def mean_teacher(aux: str | None = None) -> Graph:
    """A moving average of the target's weights teaches it (Tarvainen and Valpola, 2017)."""
    graph = supervised().with_node("average", ema_of=TARGET)
    return graph.with_edge("average", TARGET, loss="kl", view="weak")


def distillation(aux: str | None = None) -> Graph:
    """A pretrained, frozen teacher gives soft labels (Hinton et al., 2015)."""
    return supervised().with_node("teacher", aux).with_edge("teacher", TARGET, loss="kl", view="labelled")


def mutual_learning(aux: str | None = None) -> Graph:
    """Two networks learn from the labels and from each other (Zhang et al., 2018)."""
    return _peers(aux, loss="kl", view="labelled")


def noisy_student(aux: str | None = None) -> Graph:
    """A pretrained, frozen teacher labels the pool for a student that sees strong views (Xie et al., 2020)."""
    return supervised().with_node("teacher", aux).with_edge("teacher", TARGET, loss="kl", view="strong")


def uda(aux: str | None = None) -> Graph:
    """Confident predictions, sharpened but still soft, teach a strong view (Xie et al., 2020)."""
    return supervised().with_edge(
        TARGET, TARGET, loss="sharpened", temperature=0.4, gate="threshold", threshold=0.8, view="strong"
    )


def flexmatch(aux: str | None = None) -> Graph:
    """FixMatch with lower thresholds for the classes that lag (Zhang et al., 2021)."""
    return supervised().with_edge(TARGET, TARGET, loss="pseudo", gate="flexmatch", view="strong")


def freematch(aux: str | None = None) -> Graph:
    """FixMatch with thresholds that follow the network's own confidence (Wang et al., 2023)."""
    return supervised().with_edge(TARGET, TARGET, loss="pseudo", gate="freematch", view="strong")


def softmatch(aux: str | None = None) -> Graph:
    """FixMatch with a smooth weight in place of the threshold (Chen et al., 2023)."""
    return supervised().with_edge(TARGET, TARGET, loss="pseudo", gate="softmatch", view="strong")


def cross_pseudo(aux: str | None = None) -> Graph:
    """Two networks pseudo-label the pool for each other (Chen et al., 2021)."""
    return _peers(aux, loss="pseudo", view="weak")


def simclr(aux: str | None = None) -> Graph:
    """With no labels, two draws of an image must find each other in the batch (Chen et al., 2020)."""
    return Graph((Network(TARGET),)).with_edge(
        TARGET, TARGET, loss="contrastive", temperature=0.5, view="pair"
    )


def byol(aux: str | None = None) -> Graph:
    """With no labels, the target predicts its moving average's embedding of another draw (Grill et al., 2020)."""
    graph = Graph((Network(TARGET),)).with_node("average", ema_of=TARGET)
    return graph.with_edge("average", TARGET, loss="cosine", view="pair")


def simsiam(aux: str | None = None) -> Graph:
    """With no labels, the target predicts its own embedding of another draw (Chen and He, 2021)."""
    return Graph((Network(TARGET),)).with_edge(TARGET, TARGET, loss="cosine", view="pair")


def _peers(aux: str | None, **settings: Any) -> Graph:
    trainable = None if aux and aux.startswith(RUN_PREFIX) else aux
    graph = supervised().with_node("peer", trainable).with_edge(LABEL, "peer")
    return graph.with_edge("peer", TARGET, **settings).with_edge(TARGET, "peer", **settings)


Method = Callable[[str | None], Graph]
# A search runs them in this order, as far as its budget allows, and a tie goes to the earlier one.
METHODS: dict[str, Method] = {
    method.__name__.replace("_", "-"): method
    for method in (
        supervised,
        fixmatch,
        noisy_student,
        pi_model,
        pseudo_label,
        mean_teacher,
        distillation,
        mutual_learning,
        softmatch,
        flexmatch,
        freematch,
        uda,
        cross_pseudo,
        simclr,
        byol,
        simsiam,
    )
}
REFERENCE = "supervised"  # what every result is set beside

GraphLike = Graph | Mapping[str, Any] | str | Path


def fallback(has_backbone: bool) -> str:
    """What is trained where too few labels can tell methods apart. A head is a good teacher from few labels."""
    return "noisy-student" if has_backbone else "fixmatch"


def known_methods() -> dict[str, str]:
    """Each known method's name and summary."""
    return _summaries(METHODS)


def found_methods() -> dict[str, str]:
    """The same for those that ktgraph's own searches found. Some need a backbone."""
    return _summaries(FOUND)


def _summaries(methods: Mapping[str, Method]) -> dict[str, str]:
    return {name: (inspect.getdoc(method) or "").partition("\n")[0] for name, method in methods.items()}


def load_graph(method: GraphLike, aux_models: Sequence[str] = ()) -> Graph:
    """A graph from a known method's name, a graph file or its content."""
    if isinstance(method, Graph):
        return validate(method)
    if isinstance(method, Mapping):
        return from_dict(dict(method))
    if isinstance(method, str) and method in (named := FOUND | METHODS):
        return validate(named[method](next((model for model in aux_models if model not in NOT_MODELS), None)))
    if not Path(method).is_file():
        raise InputError(f"{str(method)!r} is neither a graph file nor one of {', '.join(METHODS | FOUND)}.")
    return read_graph(Path(method))


def trainable_graph(method: GraphLike, model: str | None, aux_models: Iterable[str]) -> Graph:
    """The graph, refused unless it can be trained, with `model` as the target and wherever none is named."""
    graph = load_graph(method, tuple(aux_models))
    with at(method if isinstance(method, str | Path) else "the graph"):
        for node in graph.nodes:
            if isinstance(node, Network) and node.model:
                find_model(node.model, f"node {node.name!r}, model")
        graph = graph.with_target_model(model).with_model(model) if model else graph
        require_trainable(graph)
    return graph
