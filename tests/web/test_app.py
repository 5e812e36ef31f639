import socket
import sys
import time
from contextlib import closing
from dataclasses import replace

import pytest
import samples
from fastapi.testclient import TestClient
from made_up_study import made_up_study

import ktgraph
from ktgraph.store.folders import locked
from ktgraph.store.records import Trial
from ktgraph.utils.errors import InputError
from ktgraph.web.app import create_app
from ktgraph.web.launcher import Launcher, offered_limits
from ktgraph.web.server import serve
from ktgraph.web.site import Site
from ktgraph.web.templating import id_of

NARROW = {"round": "A", "keep": ["aux.model=wrn28_2"]}


@pytest.fixture
def study(tmp_path):
    return made_up_study(tmp_path, 30)


def client_of(folder):
    """Calls the app directly, with no socket."""
    return TestClient(create_app(Site(folder), "secret"), base_url="http://127.0.0.1:8000/secret")


@pytest.fixture
def client(study):
    with client_of(study.folder) as client:
        yield client


def test_nothing_is_served_without_the_printed_address(study, client):
    for start in ("", "/secre", "/secrets", "/x/secret"):
        for path in ("/", "/study", "/overview", "/study.js"):
            assert client.get(f"http://127.0.0.1:8000{start}{path}").status_code == 403
        assert client.post(f"http://127.0.0.1:8000{start}/narrow", json=NARROW).status_code == 403
    assert len(study.rounds) == 1


def test_it_serves_the_datas_own_images_and_no_other_file(tmp_path):
    photos, other = (samples.write_photos(tmp_path / name, 30) for name in ("photos", "other"))
    (photos / "notes.txt").write_text("mine")
    options = samples.SEARCH | {"trials": 1, "finals": 0, "steps": 1}
    with client_of(ktgraph.search(photos, out=tmp_path / "study", **options).folder) as client:
        assert (
            client.get("/image", params={"id": id_of(str(photos / "ant/0-0.png"))}).content[:2] == b"\xff\xd8"
        )
        for path in (other / "ant/0-0.png", photos / "../other/ant/0-0.png", photos / "notes.txt"):
            for route in ("/image", "/why"):
                assert client.get(route, params={"id": id_of(str(path))}).status_code in (400, 404)


def test_only_the_page_itself_is_served(study, client):
    foreign = [
        {"Host": "127.0.0.1.other.test"},
        {"Origin": "http://127.0.0.1:9000"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for headers in foreign:
        assert client.get("/overview", headers=headers).status_code == 403
    for path in ("/narrow", "/undo", "/start", "/survey", "/stop", "/export"):
        for headers in foreign:
            assert client.post(path, json=NARROW, headers=headers).status_code == 403
    assert len(study.rounds) == 1
    assert client.post("/narrow", json=NARROW, headers={"Origin": "http://127.0.0.1:8000"}).is_success
    assert len(study.rounds) == 2


def test_a_link_may_open_the_page_but_a_frame_may_not(client):
    link = client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert link.is_success
    assert "frame-ancestors 'none'" in link.headers["Content-Security-Policy"]
    assert client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}).is_error


def test_a_second_click_on_undo_does_not_undo_a_second_round(study, client):
    client.post("/narrow", json=NARROW)
    client.post("/narrow", json={"round": "B", "keep": ["label-to-aux.gate=through"]})
    assert [client.post("/undo", json={"round": "C"}).status_code for _ in range(2)] == [200, 400]
    assert [round.undone for round in study.rounds] == [False, False, True]


def test_the_preview_counts_the_space_or_says_what_is_wrong(client):
    def preview(*keep):
        return client.post("/preview", json={"keep": keep}).text

    small = preview(
        "aux.model=wrn28_2", "label-to-aux.gate=through", "aux-to-target.gate=through,positive_linear"
    )
    assert "<strong>972</strong>" in small
    assert "513 distinct" in small
    assert "no label information" in preview("label-to-node.gate=cutoff", "node-to-node.gate=through")
    assert client.get("/graph?key=nothing").status_code == client.get("/effect?choice=no").status_code == 400


def test_the_page_says_why_it_cannot_search(study, client):
    assert "given in Python" in client.post("/start", json=NARROW).text
    with locked(study.folder):
        assert "started elsewhere" in client.get("/search").text


def test_the_search_gets_the_plugins_and_its_refusal_is_shown(study, tmp_path):
    plugin = tmp_path / "mine.py"
    plugin.write_text("raise ValueError('a fault of mine')")
    with closing(Launcher([plugin])) as launcher:
        launcher.start(study.folder)
        with pytest.raises(InputError, match="running already"):
            launcher.start(study.folder)
        while launcher.state(study.folder) != "idle":
            time.sleep(0.05)
        assert "a fault of mine" in launcher.failure


def test_a_finished_round_is_offered_more_and_a_paused_one_exactly_what_it_had(study):
    round = replace(study.rounds[0], budget=601, trials=40, seconds=590)
    assert offered_limits(round, 40, is_finished=True) == ("20m", "80")
    assert offered_limits(round, 12, is_finished=False) == ("10m1s", "40")


def test_the_progress_is_exact_and_an_extended_round_is_paused(study, client):
    with study.records() as records:
        records.save_round(replace(study.rounds[0], budget=120, seconds=125, trials=60))
        assert "is finished" in client.get("/search").text
        records.save_trial(Trial(999, "A", "uniform", "key", "running", 100, 0))
    shown = " ".join(client.get("/search").text.split())
    for words in ("is paused", "30 of 60 graphs finished", "2m05s of 2m00s"):
        assert words in shown


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"budget": "10s"}, "--budget: it is a total"),
        ({"trials": 5}, "--trials: it is a total"),
        ({"budget": "abc"}, "--budget"),
        ({"trials": 0}, "--trials"),
        ({}, "never end"),
    ],
)
def test_limits_that_cannot_work_are_refused_and_not_kept(study, limits, words):
    before = study.rounds
    with pytest.raises(InputError, match=words):
        ktgraph.set_limits(study, **limits)
    assert study.rounds == before


def test_a_limit_can_be_removed_and_a_narrowed_round_needs_time_for_its_finals(study):
    assert ktgraph.set_limits(study, budget="1m").trials is study.rounds[0].trials is None
    with study.records() as records:
        records.save_trial(Trial(999, "A", "final", "key", "complete", 100, 1, 0.5, seconds=2.0))
    ktgraph.narrow(study, NARROW["keep"])
    with pytest.raises(InputError, match="Give 36s or more"):
        ktgraph.set_limits(study, budget="2s")


def test_serving_explains_a_busy_port_and_a_missing_extra(study, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="cannot listen"):
        serve(study, taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(InputError, match=r'pip install "\.\[ui\]"'):
        serve(study)
