import pytest
import samples
from made_up_study import made_up_study
from PIL import Image
from playwright.sync_api import expect
from web.served_page import CHROMIUM, chromium, give, served

import ktgraph
from ktgraph.space.named import load_space

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
SPACE = """
choices:
  aux.model: [tiny]
  aux.pretrained: ["no"]
  target.lr: ["1", "0.00001"]
  label-to-aux.gate: [through]
"""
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


def test_from_too_few_draws_to_a_suggestion_and_a_round_that_is_stopped_resumed_and_undone(
    page, data, tmp_path
):
    """With the smaller of its rates the target learns nothing, which is the effect to be found."""
    (space := tmp_path / "space.yaml").write_text(SPACE)
    options = samples.SEARCH | {"space": space, "strategy": "random", "steps": 12, "trials": 20, "finals": 1}
    study = ktgraph.search(data, out=tmp_path / "study", **options)
    model = ktgraph.Run(study.folder).identity
    with served(study.folder) as address:
        page.goto(address)
        assert page.locator("main h2").first.inner_text().startswith("The delivered model")
        page.get_by_role("button", name="more draws").click()
        expect(page.locator(".suggestion").first).to_contain_text("target.lr=1")
        expect(page.locator("#progress")).to_contain_text("Round A is finished")
        assert ktgraph.Run(study.folder).identity == model

        for typed, words in (("soon", "'soon'"), ("0.1s", "spent")):
            page.get_by_label("Total time").fill(typed)
            page.get_by_role("button", name="Search more").click()
            expect(page.locator("#refusal")).to_contain_text(words)
            expect(page.get_by_label("Total time")).to_be_focused()
        page.get_by_role("button", name="Tick target.lr").click()
        page.get_by_role("button", name="Narrow and search").click()
        expect(page.locator("#refusal")).to_contain_text("too short")
        assert len(study.rounds) == 1
        page.get_by_label("Total time").fill("")
        page.get_by_label("Total graphs").fill("100000")
        page.get_by_role("button", name="Narrow and search").click()
        expect(page.locator("[aria-current]")).to_contain_text("target.lr=1")
        expect(page.locator("#undo")).to_be_disabled()
        expect(page.get_by_text("Stop the search to undo")).to_be_visible()
        page.locator("#choices input").first.focus()
        expect(page.locator("#preview svg")).to_contain_text("B: ")
        expect(page.locator("#choices input").first).to_be_focused()
        page.get_by_role("button", name="Stop search").click()
        expect(page.locator("#progress")).to_contain_text("Round B is paused")
        expect(page.get_by_label("Total graphs")).to_have_value("100000")

        with study.records() as records:
            page.get_by_label("Total graphs").fill(str(records.counts("B")["graphs"]))
        page.get_by_role("button", name="Resume search").click()
        expect(page.locator("#result h2").first).to_contain_text("round B")
        expect(page.locator("#progress")).to_contain_text("Round B is finished")
        first, second = (sample.median_error for _, sample in ktgraph.analyze(study).rounds)
        assert second < first

        page.get_by_role("button", name="Undo round B").dblclick()
        expect(page.locator("#rounds li")).to_have_count(1)
        expect(page.locator("#failure, #message:visible")).to_have_count(0)
    assert [round.undone for round in study.rounds] == [False, True]
    assert ktgraph.Run(study.folder).identity == model


def test_from_images_with_no_labels_to_an_exported_model(page, tmp_path, monkeypatch, backbone):
    monkeypatch.chdir(tmp_path)
    for number, (pixels, label) in enumerate(zip(*samples.images(45, side=24, contrast=25), strict=True)):
        samples.put(tmp_path / "pile" / f"{samples.CLASSES[label]}-{number}.png", Image.fromarray(pixels))
    with served(tmp_path / "pile", "--backbone", backbone) as address:
        page.goto(address)
        names = [give(page, lambda name: name.split("/")[1].split("-")[0]) for _ in range(12)]
        page.keyboard.press("u")
        expect(page.locator("#shown small")).to_have_text(names[-1])
        expect(page.locator("#tally")).to_contain_text("11 labelled, 34 not")
        give(page, lambda name: None)
        assert sum(map(bool, ktgraph.load_data("pile").listing.labels)) == 11

        page.get_by_role("button", name="Start the full search").click()
        page.locator("details.photo summary").first.click()
        expect(page.get_by_alt_text("A heat map")).to_be_visible()
        expect(page.locator(".why .photo img").first).not_to_have_js_property("naturalWidth", 0)
        page.get_by_role("button", name="Export as ONNX").click()
        expect(page.locator("#exported")).to_contain_text("It agrees with the model")
        page.get_by_role("link", name="Label more").click()
        expect(page.locator("#tally")).to_contain_text("11 labelled, 33 not")
        give(page, lambda name: "ant")
        page.get_by_role("link", name="See the last search").click()
        expect(page.locator("#controls")).to_contain_text("The labels have changed")
    assert (tmp_path / "pile-study" / "model.onnx").exists()


def test_a_printed_report_leaves_nothing_folded_away(page, tmp_path):
    study = made_up_study(tmp_path, 30, classes=tuple(f"class {n}" for n in range(12)))
    with ktgraph.report(study, tmp_path / "report.html").open(encoding="utf-8") as file:
        page.set_content(file.read())
    hidden = (
        page.get_by_role("cell", name="class 11", exact=True, include_hidden=True),
        page.locator("#leaderboard pre").last,
    )
    assert not any(each.evaluate("element => element.checkVisibility()") for each in hidden)
    page.emulate_media(media="print")
    assert all(each.evaluate("element => element.checkVisibility()") for each in hidden)
    assert page.locator("pre").evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
    assert page.pdf().count(b"/Type /Page\n") > 5


def test_previews_and_graphs_on_a_phone_with_names_that_look_like_markup(page, tmp_path):
    space = load_space("collaborative", aux_models=["<script>", "wrn28_2"])
    made_up_study(tmp_path, 300, space=space, classes=("<script>", "<b>bold</b>", "long" * 30))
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
        expect(page.get_by_role("cell", name="<b>bold</b>", exact=True).first).to_be_visible()
        page.locator("#leaderboard summary").first.click()
        expect(page.locator("#leaderboard svg")).to_have_count(4)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        assert download.value.path().read_text() == page.locator("#leaderboard pre").text_content()
        assert page.locator("body script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
