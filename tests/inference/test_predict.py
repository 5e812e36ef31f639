import csv
import io

import numpy as np
import pytest
import samples
from commands import answer, printed, refusal, run
from PIL import Image

import ktgraph

NAMES = ("=1+1", "@bee", "[red]kühe")


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return samples.write_photos(tmp_path_factory.mktemp("known"), 30, names=NAMES)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return samples.write_photos(tmp_path_factory.mktemp("new"), 60, seed=1, names=NAMES)


@pytest.fixture(scope="module")
def model(known, tmp_path_factory):
    return ktgraph.train(
        "supervised", known, out=tmp_path_factory.mktemp("run"), **samples.QUICK | {"steps": 30}
    ).folder


def test_folders_are_searched_and_each_prediction_is_a_distribution(model, new):
    found = answer("predict", model, new)
    assert sorted(each["path"] for each in found) == sorted(map(str, new.rglob("*.png")))
    for each in found:
        assert each["probabilities"].keys() == set(NAMES)
        assert sum(each["probabilities"].values()) == pytest.approx(1, abs=1e-5)
        assert (
            each["confidence"] == each["probabilities"][each["label"]] == max(each["probabilities"].values())
        )
    assert printed("predict", model, new).count("[red]kühe") >= 20


def test_files_arrays_and_pil_images_agree(model, new):
    path = next(new.rglob("*.png"))
    image, trained = Image.open(path), ktgraph.Run(model)
    forms = str(path), [path], image, [image], np.array(image), np.array(image)[None]
    assert len({trained.predict(form)[0]["confidence"] for form in forms}) == 1


def test_one_image_with_its_channels_first_is_one_image(model):
    image = samples.images(1)[0][0]
    assert ktgraph.predict(model, image.transpose(2, 0, 1)) == ktgraph.predict(model, image)


def test_groups_widen_the_interval_of_evaluate(model, new):
    (low, high), (grouped_low, grouped_high) = (
        answer("evaluate", model, data=new, **options)["interval"] for options in ({}, {"group_by": r"-(\d)"})
    )
    assert grouped_high - grouped_low > 2 * (high - low)


def test_an_unreadable_file_is_named_and_skipped(model, new, tmp_path):
    (tmp_path / "broken.jpg").write_text("not an image")
    result = run("predict", model, tmp_path, new)
    assert (result.status, len(result.out.splitlines())) == (0, 60)
    assert "broken.jpg" in result.err
    assert "no readable image" in refusal("predict", model, tmp_path, "--json")
    assert "absent.jpg" in refusal("predict", model, tmp_path / "absent.jpg")


def test_csv_has_no_cell_that_a_spreadsheet_would_run(model, new):
    header, *rows = csv.reader(io.StringIO(printed("predict", model, new, "--csv")))
    assert (header[:3], len(header), len(rows)) == (["path", "label", "confidence"], 7, 60)
    assert {row[1] for row in rows} == {"'=1+1", "'@bee", "[red]kühe"}
    assert not any(cell.startswith(("=", "@")) for row in (header, *rows) for cell in row)


def test_the_images_to_label_next(model, new):
    found = answer("predict", model, new)
    picked = [each["path"] for each in answer("pick", data=new, count=4, model=model)]
    assert [each["path"] for each in answer("predict", model, new, next=4)] == picked
    arrays = [np.array(Image.open(each["path"])) for each in found]
    assert len(ktgraph.label_next(model, arrays, 4)) == 4
    likeliest = sorted(found, key=lambda each: -each["probabilities"]["@bee"])[:3]
    assert answer("predict", model, new, next=3, likeliest="@bee") == likeliest
    assert "'wasp'" in refusal("predict", model, new, likeliest="wasp")


def test_evaluate_counts_by_class_name_and_an_unknown_class_is_wrong(model, tmp_path):
    photos = samples.write_photos(tmp_path, 12, seed=2, names=("wasp", *NAMES[1:]))
    samples.write_photos(photos, 3, seed=3, names=["wasp"] * 3)
    result = answer("evaluate", model, data=photos)
    assert result["recall"] == {NAMES[0]: [0, 0], NAMES[1]: [4, 4], NAMES[2]: [4, 4], "wasp": [0, 7]}
    assert (result["accuracy"], result["balanced_accuracy"]) == pytest.approx((8 / 15, 2 / 3))
    assert "does not know 'wasp'" in printed("evaluate", model, data=photos)


def test_evaluate_says_when_the_model_was_trained_on_the_images(model, known):
    result, trained = answer("evaluate", model, data=known), ktgraph.Run(model).result["data"]
    assert (result["seen"], result["unseen"]["images"]) == (trained["labelled"], trained["val"])
    assert "flatters" in " ".join(result["notes"])


def test_evaluate_against_an_older_model(model, known, new, tmp_path):
    older = ktgraph.train(
        "supervised", known, out=tmp_path, **samples.QUICK | {"lr": 1e-9, "image_size": 12}
    ).folder
    assert f"{model} is better" in printed("evaluate", model, data=new, against=older)
    assert f"{model} is better" in printed("evaluate", older, data=new, against=model)
    assert "a tie" in printed("evaluate", model, data=new, against=model)
    compared = answer("evaluate", model, data=known, against=older)["against"]
    assert compared["this"]["images"] == ktgraph.Run(model).result["data"]["val"]


def test_export_takes_only_an_onnx_name(model, tmp_path):
    assert ".onnx" in refusal("export", model, out=tmp_path / "model.pt")
