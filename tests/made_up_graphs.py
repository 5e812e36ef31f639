"""Random graphs, and disguises of them that train the same thing."""

from hypothesis import strategies as st

from ktgraph import Edge, Ema, Graph, Network

GATES = ("through", "positive_linear", "negative_linear", "threshold")


def edges_between(source, receiver, varied=True):
    if not varied:
        return st.just(Edge(source, receiver, "kl", "through", "weak"))
    options = (("kl", "pseudo", "mse"), GATES, ("labelled", "weak", "strong"), (1.0, 0.5))
    return st.tuples(*map(st.sampled_from, options)).map(lambda chosen: Edge(source, receiver, *chosen))


@st.composite
def graphs(draw, most=4, models=("tiny",)):
    """Edges that are all alike make nodes hard to tell apart, so half of the graphs have those."""
    names = ["target", *(f"n{number}" for number in range(1, draw(st.integers(2, most))))]
    nodes = [
        Network(name, draw(st.sampled_from(models)) if name != "target" else models[0]) for name in names
    ]
    learners = ["target", *(name for name in names[1:] if draw(st.booleans()))]
    edges, varied = [Edge("label", name) for name in learners], draw(st.booleans())
    if draw(st.booleans()):
        nodes.append(Ema("average", ema_of=draw(st.sampled_from(learners))))
    for source in nodes:
        for receiver in learners:
            if draw(st.booleans()):
                edges.append(draw(edges_between(source.name, receiver, varied)))
    return Graph(tuple(nodes), tuple(edges))


@st.composite
def disguises(draw, graph):
    """The graph renamed and reordered, with cut edges, and with nodes that have no path to the target."""
    anyone = st.sampled_from([node.name for node in graph.nodes])
    nodes = [*graph.nodes, Network("dead", graph.nodes[0].model), Ema("dead average", ema_of="target")]
    edges = [
        *graph.edges,
        Edge("label", "dead"),
        draw(edges_between(draw(anyone), "dead")),
        draw(edges_between("dead", draw(anyone)))._replace(gate="cutoff"),
        draw(edges_between("dead average", "target"))._replace(weight=0),
        Edge("label", draw(anyone), gate="cutoff"),
    ]
    old = [node.name for node in nodes]
    new = dict(zip(old, draw(st.permutations(old)), strict=True)) | {"label": "label"}
    nodes = [node.renamed(new) for node in nodes]
    edges = [edge._replace(source=new[edge.source], receiver=new[edge.receiver]) for edge in edges]
    return Graph(tuple(draw(st.permutations(nodes))), tuple(draw(st.permutations(edges))), new["target"])
