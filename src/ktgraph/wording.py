"""A graph in plain words."""

from ktgraph.canonical import canonical, labels_reach_target
from ktgraph.graph import LABEL, TARGET, Edge, Graph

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
}


def describe(graph: Graph) -> list[str]:
    """One sentence for each node that learns."""
    form = canonical(graph)
    sentences = []
    for node in form.nodes:
        lessons = [_lesson(form, edge) for edge in form.edges if edge.receiver == node.name]
        if lessons:
            subject = "The target" if node.name == TARGET else f"Network {node.name}"
            model = f" ({node.model})" if node.model else ""
            sentences.append(f"{subject}{model} learns from {'; and from '.join(lessons)}.")
    if not labels_reach_target(form):
        sentences.append(
            "No labels train its classifier, so it classifies by its nearest labelled neighbours."
        )
    return sentences


def outline(graph: Graph) -> str:
    """The graph on one short line, for tables."""
    form = canonical(graph)
    names = {LABEL: LABEL} | {
        node.name: {"trained": node.name, "ema": "ema", "pretrained": "teacher", "checkpoint": "run"}[
            form.kind(node.name)
        ]
        for node in form.nodes
    }
    return ", ".join(
        " ".join(filter(None, (f"{names[e.source]}→{names[e.receiver]}", e.loss, e.view, *_marks(e))))
        for e in form.edges
    )


def _marks(edge: Edge) -> list[str]:
    """The gate, and the numbers that are not at their defaults."""
    gate = {"through": "", "positive_linear": "↗", "negative_linear": "↘"}.get(edge.gate, edge.gate)
    signs = {"threshold": "τ=", "temperature": "T=", "weight": "×"}
    given = {key: getattr(edge, key) for key in signs}
    return [gate, *(f"{signs[key]}{v:g}" for key, v in given.items() if v != Edge._field_defaults[key])]


def _lesson(form: Graph, edge: Edge) -> str:
    if edge.source == LABEL:
        what = "the labels"
    else:
        loss = LOSS_WORDS.get(
            edge.loss, f"{'embeddings' if edge.compares_embeddings else 'predictions'} ({edge.loss})"
        )
        whose = (
            f"its own {loss}" if edge.source == edge.receiver else f"the {loss} of {_name(form, edge.source)}"
        )
        what = f"{whose} {VIEW_WORDS[edge.view]}"
    gate = (
        GATE_WORDS[edge.gate].format(threshold=edge.threshold)
        if edge.gate in GATE_WORDS
        else f"gated by {edge.gate}"
    )
    temperature = "" if edge.temperature == 1 else f"at temperature {edge.temperature:g}"
    weight = "" if edge.weight == 1 else f"with weight {edge.weight:g}"
    return ", ".join(filter(None, (what, temperature, gate, weight)))


def _name(form: Graph, name: str) -> str:
    node = form.node(name)
    if node.ema_of:
        return f"a moving average of {_name(form, node.ema_of)}"
    if node.checkpoint:
        return f"the finished run {node.checkpoint}"
    if form.kind(name) == "pretrained":
        return f"a pretrained, frozen {node.model or 'network'}"
    return "the target" if name == TARGET else f"network {name}"
