"""The prior of a search, fitted to its models, its space and its number of labels."""

from pathlib import Path

import numpy as np

from ktgraph.analysis.priors import expected_leads
from ktgraph.config.options import SearchOptions, Settings
from ktgraph.data.dataset import Dataset
from ktgraph.graph.canonical import canonical, key_of_canonical
from ktgraph.graph.files import from_dict, to_dict
from ktgraph.graph.graph import LABEL, MAX_NODES, Graph
from ktgraph.graph.methods import METHODS, REFERENCE, fallback
from ktgraph.graph.nodes import ALL
from ktgraph.models.registry import is_solved
from ktgraph.searching.planning.warm_start import for_search
from ktgraph.space.space import Space
from ktgraph.store.manifests import Belief
from ktgraph.store.priors import Prior
from ktgraph.utils.errors import InputError, at
from ktgraph.utils.files import digest

NO_PRIOR = "none"
FALLBACK_LEAD, FALLBACK_SPREAD = 0.01, 0.02


def chosen_prior(given: SearchOptions, settings: Settings, data: Dataset) -> Prior | None:
    """A study of many tasks has none, so that the prior which it makes owes nothing to an earlier one."""
    if given.get("prior", NO_PRIOR if "tasks" in given else None) == NO_PRIOR:
        return None
    if "prior" in given:
        with at("--prior"):
            if (prior := Prior.read(Path(given["prior"]))).is_solved != is_solved(settings.model):
                kind = "solved heads" if prior.is_solved else "networks that take steps"
                raise InputError(f"it is about {kind}, and this search's --model is {settings.model}.")
        return prior
    if is_solved(settings.model):
        return Prior.shipped("photos")
    return Prior.shipped("scratch") if data.counts["unlabelled"] and not settings.backbones else None


def likeliest_methods(prior: Prior, settings: Settings, data: Dataset) -> tuple[str, ...]:
    """As many known methods as were planned, with those that the prior expects most of in place of the rest."""
    mean = expected_leads(prior, _labels_per_class(data))[0]
    leads = {
        each.method: lead for each, lead in zip(prior.graphs, mean, strict=True) if each.method in METHODS
    }
    needed = REFERENCE, fallback(bool(settings.backbones))
    kept = [name for name in settings.methods if name not in leads or name in needed]
    ranked = sorted(
        (name for name in METHODS if name in leads and name not in kept), key=lambda name: -leads[name]
    )
    chosen = {*kept, *ranked[: len(settings.methods) - len(kept)]}
    return tuple(name for name in METHODS if name in chosen)


def belief_of(
    prior: Prior | None,
    known: dict[str, str],
    settings: Settings,
    space: Space,
    data: Dataset,
    given: SearchOptions,
    most: int,
) -> Belief:
    """It has up to `most` graphs to try first. `known` has the known methods' names, by key."""
    by_name = {name: key for key, name in known.items()}
    if not prior:
        keys = [by_name[name]] if (name := fallback(bool(settings.backbones))) in by_name else []
        return Belief(
            keys=keys, mean=[FALLBACK_LEAD] * len(keys), covariance=[[FALLBACK_SPREAD**2]] * len(keys)
        )
    mean, covariance = expected_leads(prior, _labels_per_class(data))
    places: dict[str, int] = {}
    graphs: list[Graph] = []
    for place in np.argsort(-mean).tolist():
        if method := prior.graphs[place].method:
            # With fewer backbones than its teachers, a target is not the one that the prior knows.
            places |= (
                {by_name[method]: place} if method in by_name and settings.target_backbones == ALL else {}
            )
        elif len(graphs) < most:
            with at("--prior"):
                graph = from_dict(prior.graphs[place].graph)
            form = for_search(graph, settings, space, given)
            form = form and _teaching_a_smaller_target(form, settings)
            if form and (key := key_of_canonical(form)) not in places | known:
                places[key] = place
                graphs.append(form)
    kept = list(places.values())
    return Belief(
        graphs=list(map(to_dict, graphs)),
        keys=list(places),
        rivals=prior.rivals * (digest(list(data.classes)) in prior.classes),
        mean=mean[kept].tolist(),
        covariance=covariance[np.ix_(kept, kept)].tolist(),
    )


def _labels_per_class(data: Dataset) -> float:
    return data.own_labels / len(data.classes)


def _teaching_a_smaller_target(form: Graph, settings: Settings) -> Graph | None:
    """Where the delivered model may not have every backbone, the graph's own target teaches one that fits."""
    if settings.target_backbones == ALL:
        return form
    if len(form.nodes) == MAX_NODES:
        return None
    graph = form.with_node("student", settings.model, backbones=settings.target_backbones, layers=ALL)
    graph = graph.with_edge(LABEL, "student").with_edge(
        form.target, "student", loss="kl", view="weak", weight=10
    )
    return canonical(Graph(graph.nodes, graph.edges, "student"))
