import collections

import internals
import pytest
import samples
from commands import refusal

import ktgraph
from ktgraph.searching.coordinator import Coordinator
from ktgraph.searching.finals import Finals

KNOWN = 8  # in a small search
SMALL = {"space": "collaborative", "nodes": 2, "aux_models": "tiny", "keep": "label-to-node.gate=through"}
SMALL_GRAPHS = 7  # the target alone, and 2 gates in × 3 gates out


def search(data, out, **changes):
    return ktgraph.search(data, out=out, **samples.SEARCH | {"finals": 0} | changes)


def draws_of(study):
    with study.records() as records:
        return records.draws(records.current_round())


def check_invariants(study):
    trials = study.trials()
    known = len(study.known_methods)
    assert [trial["origin"] == "known" for trial in trials] == [True] * known + [False] * (
        len(trials) - known
    )
    assert len({(trial["graph_key"], trial["steps"], trial["seed"]) for trial in trials}) == len(trials)
    assert "running" not in {trial["state"] for trial in trials}
    return trials


def check_draws(study):
    """Each draw's choices stand for the graph whose score it has."""
    draws, trials = draws_of(study), {trial["id"]: trial for trial in study.trials()}
    assert len(draws.errors)
    for places, error, number in zip(draws.choices, draws.errors, draws.trials, strict=True):
        choices = zip(draws.space.choices.items(), places, strict=True)
        graph = draws.space.graph({name: values[place] for (name, values), place in choices}, "tiny")
        trial = trials[number]
        assert (ktgraph.graph_key(graph), draws.steps) == (trial["graph_key"], trial["steps"])
        assert error == pytest.approx(1 - trial["score"])
    return draws


def test_random_trains_as_many_distinct_graphs_as_asked_in_full(finished):
    study = ktgraph.Study(finished[0])
    searched = [trial for trial in check_invariants(study) if trial["origin"] != "final"]
    assert len(searched) == finished[1]["trials"] == 12
    assert {(t["origin"], t["state"], t["steps"]) for t in searched[KNOWN:]} == {("uniform", "complete", 6)}
    check_draws(study)


def test_a_repeated_draw_reuses_its_score_and_still_counts(data, tmp_path):
    study = search(data, tmp_path, strategy="random", trials=50, **SMALL)
    assert len(check_invariants(study)) == len(study.known_methods) + SMALL_GRAPHS - 2  # two are known
    counts = collections.Counter(check_draws(study).trials.tolist())
    (alone,) = (t["id"] for t in study.trials() if study.known_methods.get(t["graph_key"]) == "supervised")
    assert counts[alone] / counts.total() == pytest.approx(1 / 3, abs=0.08)


def test_the_same_seed_gives_the_same_search_and_another_the_same_splits(data, finished, tmp_path):
    def searched(study):
        return [
            (trial["graph_key"], trial["score"]) for trial in study.trials() if trial["origin"] != "final"
        ]

    expected = searched(ktgraph.Study(finished[0]))
    assert searched(search(data, tmp_path / "same", strategy="random")) == expected
    other = search(data, tmp_path / "other", strategy="random", seed=1)
    assert dict(searched(other)).keys() != dict(expected).keys()
    assert (other.folder / "splits.json").read_text() == (finished[0] / "splits.json").read_text()


def test_asha_prunes_those_that_trail_at_a_rung_and_has_no_draws(data, tmp_path):
    study = search(data, tmp_path, strategy="asha", trials=KNOWN + 16, steps=16)
    trials = check_invariants(study)
    assert {trial["state"] for trial in trials[:KNOWN]} == {"complete"}
    assert {trial["state"] for trial in trials[KNOWN:]} == {"complete", "pruned"}
    assert not len(draws_of(study).errors)
    with study.records() as records:
        rungs = {trial["id"]: records.detail(trial["id"], "rungs") for trial in trials[KNOWN:]}
    for trial in trials[KNOWN:]:
        for step, score in rungs[trial["id"]].items():
            rivals = [each[step] for each in rungs.values() if step in each]
            in_top_half = sum(rival > score for rival in rivals) < max(len(rivals) // 2, 1)
            assert in_top_half == (trial["reached"] > int(step))


def test_exhaustive_covers_its_space_exactly_once(data, tmp_path):
    study = search(data, tmp_path, strategy="exhaustive", trials=None, **SMALL)
    space = set(map(ktgraph.graph_key, study.rounds[0].space.graphs("tiny")))
    assert len(space) == SMALL_GRAPHS
    assert sorted(t["graph_key"] for t in check_invariants(study)) == sorted(
        space | study.known_methods.keys()
    )


def test_exhaustive_refuses_a_space_too_large_to_list(data, tmp_path):
    message = refusal(
        "search", data=data, out=tmp_path / "out", strategy="exhaustive", nodes=4, **samples.SEARCH
    )
    assert "--keep" in message
    assert not (tmp_path / "out").exists()


def test_auto_mixes_lengths_and_seeds_and_its_finals_are_on_fresh_ones(data, tmp_path):
    options = {"steps": 36, "batch_size": 2, "pool_ratio": 1, "lr": 0.01, "finals": 2}
    study = search(data, tmp_path, strategy="auto", trials=KNOWN + 30, **options)
    trials = check_invariants(study)[KNOWN:]
    searched, finals = ([t for t in trials if (t["origin"] == "final") == each] for each in (False, True))
    assert study.result["trials"] == KNOWN + 30
    assert {trial["steps"] for trial in searched} == {12, 36}
    assert len({trial["seed"] for trial in searched}) == 3
    assert not {trial["seed"] for trial in searched} & {trial["seed"] for trial in finals}
    assert check_draws(study).steps == 12


def test_draws_are_all_on_the_searchs_own_seed(data, tmp_path):
    options = {"steps": 36, "batch_size": 2, "pool_ratio": 1, "finals": 1, "nodes": 1}
    study = search(data, tmp_path, strategy="auto", trials=45, **options)
    seeds = {trial["id"]: trial["seed"] for trial in study.trials()}
    assert {100_000, 200_000} <= set(seeds.values())
    assert {seeds[number] for number in check_draws(study).trials.tolist()} == {0}


@pytest.mark.parametrize("finals", [0, 2])
def test_with_no_finals_a_full_run_on_the_known_methods_seed_challenges_them(
    data, tmp_path, monkeypatch, finals
):
    monkeypatch.setattr(Finals, "_next_seeds", lambda self, finalists, wanted: wanted[:0])  # no time for any
    study = search(
        data, tmp_path, trials=KNOWN + 20, steps=36, batch_size=2, pool_ratio=1, finals=finals, prior="none"
    )
    searched = [t for t in study.trials() if t["graph_key"] not in study.known_methods]
    scores = {t["graph_key"]: t["score"] for t in searched if (t["steps"], t["seed"]) == (36, 0)}
    assert (len({trial["seed"] for trial in searched}) == 1) == (finals == 0)
    challengers = [entry for entry in study.result["finalists"] if not entry["method"]]
    assert [entry["score"] for entry in challengers] == sorted(scores.values())[-1:]
    assert challengers or finals


def test_a_change_of_strategy_prunes_no_draw(data, tmp_path, monkeypatch):
    def interrupt_at_the_draws(coordinator, trials, stop):
        if trials[0].origin == "uniform":
            raise KeyboardInterrupt
        return job(coordinator, trials, stop)

    job = Coordinator.job
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Coordinator, "job", interrupt_at_the_draws)
        search(data, tmp_path, strategy="random", trials=KNOWN + 8, steps=16)
    study = ktgraph.search(out=tmp_path, strategy="asha")
    assert {trial["state"] for trial in study.trials()} == {"complete"}
    assert len(check_draws(study).errors) >= 8


def test_auto_ends_when_a_small_space_has_had_its_full_runs(data, tmp_path):
    study = search(data, tmp_path, strategy="auto", trials=50, steps=36, **SMALL)
    full = {trial["graph_key"] for trial in check_invariants(study) if trial["steps"] == 36}
    assert full >= set(map(ktgraph.graph_key, study.rounds[0].space.graphs("tiny")))


def test_tpe_prunes_has_no_draws_and_resumes(data, tmp_path):
    search(data, tmp_path, strategy="tpe", trials=KNOWN + 8, steps=9)
    study = search(data, tmp_path, trials=KNOWN + 24, steps=9)
    trials = check_invariants(study)[KNOWN:]
    assert len(trials) == 24
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert not len(draws_of(study).errors)


def test_a_diverging_trial_fails_and_the_search_goes_on(data, tmp_path):
    @ktgraph.register_loss
    def explosive(source, receiver, temperature):
        return receiver.sum(-1) * float("inf")

    (space := tmp_path / "space.yaml").write_text("choices: {target-to-target.loss: [kl, explosive]}")
    study = search(data, tmp_path / "study", strategy="random", trials=KNOWN + 10, space=space)
    with study.records() as records:
        graphs = records.graphs()
    trials = check_invariants(study)
    for trial in trials:
        explodes = any(edge.loss == "explosive" for edge in graphs[trial["graph_key"]].edges)
        assert (trial["state"], trial["score"] is None) == (
            ("failed", True) if explodes else ("complete", False)
        )
    assert len(trials) == KNOWN + 10
    assert 1 in draws_of(study).errors


def test_a_tiny_budget_is_refused_with_an_estimate(data, tmp_path):
    message = refusal("search", data=data, out=tmp_path / "out", model="resnet32", budget="1s")
    assert "--budget 1s is too small" in message
    assert "would do" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("strategy", ["auto", "random", "asha", "tpe"])
def test_the_budget_holds_and_a_larger_one_extends_the_search(data, tmp_path, monkeypatch, strategy):
    elapsed = internals.simulate_time(monkeypatch, slower_than_expected=1.3)
    for budget in (30, 45):
        result = search(data, tmp_path, strategy=strategy, trials=None, finals=2, budget=budget).result
        assert elapsed() == pytest.approx(result["seconds"])
        assert elapsed() == pytest.approx(budget, rel=0.1)
        assert result["best"]["seeds"] == 2
