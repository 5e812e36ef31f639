"""A graph in plain words."""

from ktgraph.graph.canonical import canonical, labels_reach_target
from ktgraph.graph.graph import LABEL, Edge, Graph
from ktgraph.graph.nodes import ALL, TARGET, Blend, Node
from ktgraph.models.registry import is_solved

LOSS_WORDS = {
    "kl": "soft predictions",
    "pseudo": "pseudo-labels",
    "mse": "predictions (squared error)",
    "sharpened": "sharpened predictions",
    "cosine": "embeddings",
    "contrastive": "embeddings (contrastive)",
}
VIEW_WORDS = {
    "labelled": "on the labelled images",
    "weak": "on weakly augmented images",
    "strong": "on strongly augmented images",
    "pair": "across two strong draws of each image",
}
GATE_WORDS = {
    "through": "",
    "positive_linear": "more as training goes on",
    "negative_linear": "less as training goes on",
    "threshold": "where over {threshold:.0%} confident",
    "correct": "where they are right",
    "flexmatch": "where over a threshold that rises to {threshold:.0%} as each class is learnt",
    "freematch": "where more confident than is usual for the class",
    "softmatch": "counting less where less confident than usual",
    "surer": "for the surer {share:.0%} of each class",
}


def describe(graph: Graph) -> list[str]:
    """One sentence for each node that learns."""
    form = canonical(graph)
    sentences = []
    for node in form.nodes:
        lessons = [_lesson(form, edge) for edge in form.edges if edge.receiver == node.name]
        subject = "The target" if node.name == TARGET else f"Network {node.name}"
        if isinstance(node, Blend):
            parts = (
                f"{_phrase(form, name)} ({share:.0%})" for name, share in form.members(node.name).items()
            )
            sentences.append(f"{subject} blends {' and '.join(parts)}.")
        elif lessons:
            model = (
                f" ({', '.join(words)})" if (words := [*filter(None, [node.network]), *traits(node)]) else ""
            )
            sentences.append(f"{subject}{model} learns from {'; and from '.join(lessons)}.")
    if not labels_reach_target(form):
        sentences.append(
            "No labels train its classifier, so it classifies by its nearest labelled neighbours."
        )
    return sentences


def outline(graph: Graph) -> str:
    """The graph on one short line, for tables."""
    form = canonical(graph)
    names = {LABEL: LABEL} | {node.name: form.node(node.name).nickname or node.name for node in form.nodes}
    edges = (
        " ".join(filter(None, (f"{names[e.source]}→{names[e.receiver]}", e.loss, e.view, *_marks(e))))
        for e in form.edges
    )
    return "; ".join(
        [", ".join(edges), *(f"{names[n.name]}: {', '.join(traits(n))}" for n in form.nodes if traits(n))]
    )


def traits(node: Node) -> list[str]:
    """What a network reads, and its numbers that are not at their defaults."""
    words = {"lr": "lr ×{:g}", "decay": "decay ×{:g}", "focus": "focus {:g}", "backbones": "backbone {}"}
    words["layers"] = "all layers" if node.settings.get("layers") == ALL else "layers {}"
    return [words[key].format(value) for key, value in node.settings.items() if key in words]


def numbers(edge: Edge) -> list[str]:
    """Those that are not at their defaults, by name."""
    given = {key: getattr(edge, key) for key in ("threshold", "share", "temperature", "weight")}
    return [f"{key} {value:g}" for key, value in given.items() if value != Edge._field_defaults[key]]


def _marks(edge: Edge) -> list[str]:
    gate = {"through": "", "positive_linear": "rising", "negative_linear": "falling"}.get(
        edge.gate, edge.gate
    )
    found = numbers(edge)
    return [gate * (not any(each.startswith(f"{gate} ") for each in found)), *found]


def _lesson(form: Graph, edge: Edge) -> str:
    if edge.source == LABEL:
        what = "the labels"
    else:
        outputs = "embeddings" if edge.compares_embeddings else "predictions"
        loss = LOSS_WORDS.get(edge.loss, f"{outputs} ({edge.loss})")
        whose = (
            f"its own {loss}"
            if edge.source == edge.receiver
            else f"the {loss} of {_phrase(form, edge.source)}"
        )
        is_plain = edge.view == "weak" and is_solved(form.node(edge.receiver).network)
        what = f"{whose} {'on the pool' if is_plain else VIEW_WORDS.get(edge.view)}"
    gate = GATE_WORDS.get(edge.gate, "gated by {gate}").format(**edge._asdict())
    temperature = "" if edge.temperature == 1 else f"at temperature {edge.temperature:g}"
    weight = "" if edge.weight == 1 else f"with weight {edge.weight:g}"
    return ", ".join(filter(None, (what, temperature, gate, weight)))


def _phrase(form: Graph, name: str) -> str:
    node = form.node(name)
    return node.phrase + (f" {_phrase(form, node.follows)}" if node.follows else "")
