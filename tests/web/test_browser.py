import subprocess
import sys

import pytest
from made_up_study import made_up_study
from playwright.sync_api import expect
from web.served_page import CHROMIUM, chromium, served

from ktgraph.inference.run import Study
from ktgraph.space.named import load_space

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
SEARCH = (
    "search --data digits --labels 30 --model tiny --aux-models tiny,ema --steps 12 --trials 16 --finals 1"
)
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    """Fails the test if a script fails or anything is fetched from elsewhere."""
    with chromium() as browser:
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
    assert faults == []


def test_analyse_narrow_search_and_undo(page, tmp_path):
    subprocess.run([sys.executable, "-m", "ktgraph", *SEARCH.split(), "--out", tmp_path], check=True)
    study = Study(tmp_path)
    first_round = len(study.trials())
    with served(tmp_path) as address:
        page.goto(address)
        expect(page.locator("#preview svg")).to_contain_text("A: ")
        page.get_by_role("group", name="aux.model").get_by_role("checkbox", name="tiny").uncheck()
        page.get_by_role("button", name="Narrow").click()
        expect(page.locator("[aria-current]")).to_contain_text("aux.model=ema")

        page.get_by_label("Total time").fill("soon")
        page.get_by_role("button", name="Start search").click()
        expect(page.locator("#failure")).to_contain_text("soon")
        page.get_by_label("Total time").fill("")
        page.get_by_role("button", name="Start search").click()
        expect(page.locator("#undo")).to_be_disabled()
        expect(page.locator("#result h2")).to_contain_text("round B")
        expect(page.locator("#preview svg")).to_contain_text("B: ")

        page.get_by_label("Total graphs").fill("100000")
        page.get_by_role("button", name="Search more").click()
        expect(page.locator("#progress")).to_contain_text("of 100,000 graphs")
        page.get_by_role("button", name="Stop search").click()

        page.get_by_role("button", name="Undo round B").click(timeout=60_000)
        expect(page.locator("#rounds li")).to_have_count(1)
        expect(page.locator("#failure")).to_have_count(0)
    assert [round.undone for round in study.rounds] == [False, True]
    assert len(study.trials()) > first_round


def test_previews_and_graphs_on_a_phone_with_names_that_look_like_markup(page, tmp_path):
    space = load_space("collaborative", aux_models=["<script>", "wrn28_2"])
    made_up_study(tmp_path, 300, space=space, classes=("<script>", "<b>bold</b>"))
    page.set_viewport_size({"width": 360, "height": 740})
    with served(tmp_path) as address:
        page.goto(address)
        page.get_by_role("button", name="Tick aux.model=wrn28_2").click()
        expect(page.get_by_role("checkbox", name="<script>")).not_to_be_checked()
        expect(page.locator("#size")).to_contain_text("78,732 → 19,683")
        expect(page.locator("#preview svg")).to_contain_text("ticked")

        page.get_by_role("checkbox", name="wrn28_2").click()
        expect(page.locator("#message")).to_contain_text("Keep at least one value")
        page.get_by_role("button", name="Reset").click()
        expect(page.locator("#narrow")).to_be_disabled()

        page.locator(".choice summary").first.click()
        expect(page.locator(".choice svg")).to_contain_text("<script>")
        page.get_by_text("Recall of each class").click()
        expect(page.get_by_role("cell", name="<b>bold</b>", exact=True)).to_be_visible()
        page.locator("#leaderboard summary").first.click()
        expect(page.locator("#leaderboard svg")).to_have_count(4)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        assert download.value.path().read_text() == page.locator("#leaderboard pre").text_content()
        assert page.locator("body script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
