import signal
import socket

import pytest
import ray_cluster
import samples
from commands import flags, refusal

import ktgraph
from benchmarks.search.kills import start, trials_of, until
from ktgraph.execution import placement

# The gate tells which machine is training, and holds cohorts half way until the third machine has one.
PLUGIN = """
import os, pathlib, time
import ktgraph

@ktgraph.register_gate
def watched(signal):
    disk = pathlib.Path(os.environ["KTGRAPH_CACHE"])
    if (disk.parent / "hold").exists() and signal.progress > 0.5:
        (disk / "holding").touch()
        while not (disk.parent / "third" / "holding").exists():
            time.sleep(0.1)
        time.sleep(0.2)
    return signal.progress.new_ones(())
"""
SPACE = """
choices:
  aux.pretrained: ["yes"]
  label-to-node.gate: [through]
  target-to-target.gate: [cutoff]
  aux-to-target.gate: [watched]
  aux-to-target.view: [weak]
"""


def scores(trials):
    return {trial["graph_key"]: trial["score"] for trial in trials}


def test_a_search_outlives_a_machine_and_a_stop_and_needs_no_shared_disk(
    data, backbone, tmp_path, monkeypatch
):
    pytest.importorskip("ray")
    monkeypatch.chdir(
        tmp_path
    )  # the machines run elsewhere, so the study's relative path means nothing to them
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "space.yaml").write_text(SPACE)
    ktgraph.train("supervised", data, out="teacher", **samples.QUICK)
    options = samples.SEARCH | {"data": data, "plugin": "plugin.py", "space": "space.yaml", "steps": 120}
    options |= {"model": "linear", "aux_models": "linear,run:teacher", "backbone": backbone, "image_size": 32}
    options |= {"batch_size": 2, "pool_ratio": 1, "lr": 0.01, "finals": 0, "checkpoint_every": "1s"}
    del options["trials"]
    with ray_cluster.machines() as cluster:
        words = ["search", *flags(**options, out="study", strategy="exhaustive", ray=cluster.address)]
        (cluster.folder / "hold").touch()
        cluster.add("head")
        second = cluster.add("second")
        search = start(*words, **cluster.environment)
        try:
            until(lambda: search.poll() is not None or (cluster.folder / "second" / "holding").exists())
            assert search.poll() is None, search.communicate()[1]
            before = [trial for trial in trials_of("study") if trial["state"] == "complete"]
            ray_cluster.kill(second)
            cluster.add("third")
            until(lambda: search.poll() is not None or (cluster.folder / "third" / "holding").exists())
            assert search.poll() is None, search.communicate()[1]
            search.send_signal(signal.SIGTERM)
            errors = search.communicate()[1]
            assert search.returncode == 130, errors
            running = [trial for trial in trials_of("study") if trial["state"] == "running"]
            assert len(list(tmp_path.glob("study/checkpoints/*"))) == len(running) > 0

            (cluster.folder / "hold").unlink()
            errors = (search := start(*words, **cluster.environment)).communicate()[1]
            assert search.returncode == 0, errors
        finally:
            if search.poll() is None:
                search.kill()
        assert not list(cluster.folder.glob("study"))

    study = ktgraph.Study("study")
    trials = study.trials()
    assert trials[: len(before)] == before
    assert {trial["state"] for trial in trials} == {"complete"}
    with study.records() as records:
        assert any(node.kind == "checkpoint" for graph in records.graphs().values() for node in graph.nodes)
    alone = ktgraph.search(out="alone", strategy="exhaustive", workers=1, **options).trials()
    assert scores(trials) == pytest.approx(scores(alone), abs=0.04)


@pytest.mark.parametrize("address", ["nonsense", "local", "ray://127.0.0.1:10001", "127.0.0.1:99999"])
def test_a_malformed_address_is_refused(data, tmp_path, address):
    assert "HOST:PORT" in refusal("search", data=data, out=tmp_path / "out", ray=address)


def test_an_address_where_nothing_listens_is_refused_before_any_work(data, tmp_path):
    with socket.socket() as unused:
        unused.bind((ray_cluster.LOOPBACK, 0))
        address = f"{ray_cluster.LOOPBACK}:{unused.getsockname()[1]}"
        assert "ray start" in refusal("search", data=data, out=tmp_path / "out", ray=address)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("token", ["", "0" * 64], ids=["none", "another"])
def test_without_the_clusters_token_the_message_says_where_it_goes(data, tmp_path, token):
    pytest.importorskip("ray")
    with ray_cluster.machines() as cluster:
        cluster.add("head")
        words = flags(**samples.SEARCH, data=data, out=tmp_path / "study", ray=cluster.address)
        search = start(
            "search", *words, **cluster.environment | {"RAY_AUTH_TOKEN": token, "HOME": str(tmp_path)}
        )
        errors = search.communicate()[1]
    assert search.returncode == 2, errors
    assert "needs the cluster's token" in errors


def test_a_missing_extra_is_named(data, tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "find_spec", lambda name: None)
    assert 'pip install ".[ray]"' in refusal("search", data=data, out=tmp_path, ray="auto")
