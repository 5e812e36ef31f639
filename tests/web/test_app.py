import re
import socket
import sys
import time
from contextlib import closing
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient
from made_up_study import made_up_study

from ktgraph.store.folders import locked
from ktgraph.utils.errors import InputError
from ktgraph.web.app import create_app
from ktgraph.web.launcher import Launcher, offered_limits
from ktgraph.web.server import serve

NARROW = {"round": "A", "keep": ["aux.model=wrn28_2"]}


@pytest.fixture
def study(tmp_path):
    return made_up_study(tmp_path, 30)


@pytest.fixture
def client(study):
    """Calls the app directly, with no socket, and holds the page's token."""
    with TestClient(create_app(study), base_url="http://127.0.0.1:8000") as client:
        client.headers["X-Token"] = re.search(r'name="token" content="(.+?)"', client.get("/").text)[1]
        yield client


def test_only_the_page_itself_is_served(study, client):
    foreign = [
        {"Host": "127.0.0.1.other.test"},
        {"Origin": "http://127.0.0.1:9000"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for headers in foreign:
        assert client.get("/overview", headers=headers).status_code == 403
    for path in ("/narrow", "/undo", "/start", "/stop"):
        for headers in (*foreign, {"X-Token": ""}):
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
    assert "given in Python" in client.post("/start", json={}).text
    with locked(study.folder):
        assert "started elsewhere" in client.get("/search").text


def test_the_search_gets_the_plugins_and_its_refusal_is_shown(study, tmp_path):
    plugin = tmp_path / "mine.py"
    plugin.write_text("raise ValueError('a fault of mine')")
    study.manifest = study.manifest.changed(data=study.manifest.data.changed(origin="digits"))
    with closing(Launcher(study, [plugin])) as launcher:
        launcher.start()
        with pytest.raises(InputError, match="running already"):
            launcher.start()
        while launcher.state != "idle":
            time.sleep(0.05)
        assert "a fault of mine" in launcher.failure


def test_a_finished_round_is_offered_more_and_a_paused_one_what_is_left(study):
    finished = replace(study.rounds[0], budget=600, trials=40, seconds=590)
    assert offered_limits(finished, graphs=40) == ("20m", "80")
    assert offered_limits(replace(finished, result=None), graphs=12) == ("10m", "40")


def test_serving_explains_a_busy_port_and_a_missing_extra(study, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="cannot listen"):
        serve(study, taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(InputError, match=r'pip install "\.\[ui\]"'):
        serve(study)
