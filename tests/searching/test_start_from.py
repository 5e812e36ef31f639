import shutil

import samples
from commands import answer, refusal

import ktgraph
from ktgraph.searching import deliver


def searched_finalists(result):
    return [entry["graph_key"] for entry in result["finalists"] if not entry["method"]]


def test_the_earlier_finalists_get_full_runs_right_after_the_known_methods(data, study, finished, tmp_path):
    options = samples.SEARCH | {"trials": 15, "finals": 0, "seed": 5, "split_seed": 1}
    answer("search", data=data, out=tmp_path / "next", start_from=study, **options)
    trials = [trial for trial in ktgraph.Study(tmp_path / "next").trials() if trial["origin"] != "known"]
    leaders = searched_finalists(finished[1])
    assert [(t["graph_key"], t["steps"]) for t in trials[: len(leaders)]] == [(key, 6) for key in leaders]
    assert len({trial["graph_key"] for trial in trials}) == 15 - 8

    shutil.rmtree(study)  # the new study holds all that it needs
    assert answer("search", out=tmp_path / "next", trials=17)["trials"] == 17
    assert "--start-from was" in refusal("search", out=tmp_path / "next", start_from=tmp_path)


def test_models_that_the_new_space_lacks_are_replaced(data, study, tmp_path):
    options = samples.SEARCH | {"model": "resnet32", "aux_models": "resnet32,ema", "steps": 1, "finals": 0}
    new = ktgraph.search(data, out=tmp_path / "next", start_from=study, **options)
    with new.records() as records:
        assert set().union(*(graph.models for graph in records.graphs().values())) == {"resnet32"}
    assert [trial["origin"] for trial in new.trials()][8:] == ["proposed"] * 4


def test_a_claimed_gain_allows_for_the_graphs_that_the_earlier_study_tried(
    data, study, tmp_path, monkeypatch
):
    judge, rivals = deliver.judge, []
    monkeypatch.setattr(deliver, "judge", lambda *given: rivals.append(given[3]) or judge(*given))
    ktgraph.search(data, out=tmp_path / "next", start_from=study, **samples.SEARCH)
    assert rivals == [4 + 4]


def test_a_folder_with_no_leaders_is_refused_before_anything_is_written(data, tmp_path):
    ktgraph.search(data, out=tmp_path / "known", **samples.SEARCH | {"trials": 2, "finals": 0})
    for earlier, cause in ((tmp_path, "is not a study"), (tmp_path / "known", "no leaders")):
        message = refusal("search", data=data, out=tmp_path / "next", start_from=earlier, **samples.SEARCH)
        assert "--start-from" in message
        assert cause in message
    assert not (tmp_path / "next").exists()


def test_leaders_outside_an_asked_space_are_left_out(data, study, tmp_path):
    new = ktgraph.search(data, out=tmp_path / "next", start_from=study, nodes=1, **samples.SEARCH)
    with new.records() as records:
        searched = [graph for key, graph in records.graphs().items() if key not in new.known_methods]
    assert {len(graph.nodes) for graph in searched} == {1}
