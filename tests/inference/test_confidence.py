"""Confidences, unknown images, mistakes and suspect labels, through the commands."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from commands import answer, printed, run
from PIL import Image

import ktgraph
from ktgraph.analysis.intervals import Validation, interval
from ktgraph.inference.findings import change_notes
from ktgraph.models.calibration import Calibration
from ktgraph.models.layout import Layer
from ktgraph.searching import coordinator
from ktgraph.training.prevalence import mixture
from ktgraph.training.screening import without_unrelated

STEPPED = samples.QUICK | {"steps": 60, "batch_size": 16}


def drawn(count, classes, exaggeration, seed=0):
    """Logits that are the true ones times `exaggeration`, and labels."""
    generator = torch.Generator().manual_seed(seed)
    logits = 2 * torch.randn(count, classes, generator=generator)
    return exaggeration * logits, logits.softmax(1).multinomial(1, generator=generator)[:, 0]


@pytest.mark.parametrize("exaggeration", [0.2, 1, 6])
def test_calibration_finds_the_true_probabilities(exaggeration):
    logits, truth = drawn(3000, 5, exaggeration)
    found = Calibration.fit(logits, truth, torch.arange(3000))(logits).exp()
    assert (found - (logits / exaggeration).softmax(1)).abs().max() < 0.06
    assert torch.equal(found.argmax(1), logits.argmax(1))


def test_a_few_right_answers_prove_little_and_a_group_counts_once():
    def surest(groups):
        logits, truth = torch.tensor([[9.0, 0]]).repeat(len(groups), 1), torch.zeros_like(groups)
        return float(Calibration.fit(logits, truth, groups)(logits).exp().max())

    assert surest(torch.arange(4)) <= 0.9 < 0.99 < surest(torch.arange(400))
    assert surest(torch.arange(400) % 4) == pytest.approx(surest(torch.arange(4)))


def test_the_classes_shares_of_the_pool_are_estimated_from_even_labels():
    generator, shares = torch.Generator().manual_seed(0), torch.tensor([0.7, 0.2, 0.1])
    means, labels = torch.randn(3, 200, generator=generator) / 30, torch.arange(90) % 3
    features = (means - shares @ means)[labels] + torch.randn(90, 200, generator=generator) / 20
    torch.testing.assert_close(mixture(features, labels, torch.arange(90), 3), shares, atol=0.1, rtol=0)


def test_confidence_falls_if_the_class_that_the_model_gets_wrong_is_the_common_one():
    truth = torch.arange(400) % 2
    predicted = torch.where(torch.arange(400) % 4 == 0, 1, truth)  # half of class 0 is missed
    logits, groups = torch.nn.functional.one_hot(predicted).float(), torch.arange(400)
    for shares, accuracy in ((None, 0.75), (torch.tensor([0.8, 0.2]), 0.6)):
        found = Calibration.fit(logits, truth, groups, shares)(logits).exp().amax(1)
        assert float(found.mean()) == pytest.approx(accuracy, abs=0.03)


def test_a_class_that_nothing_validates_widens_the_interval_by_its_share(tmp_path):
    truth, right = np.arange(90) % 3, np.arange(90)[None] % 10 > 0
    low, high = interval(Validation("balanced-accuracy", truth, np.arange(90)), right)
    wider = interval(Validation("balanced-accuracy", truth, np.arange(90), left_out=0.25), right)
    assert wider == pytest.approx((0.75 * low, 0.75 * high + 0.25))

    pixels, labels = samples.images(61)
    labels[-1] = 3
    best = ktgraph.search((pixels, labels), out=tmp_path, **STEPPED, trials=1, finals=0).result["best"]
    assert best["interval"][0] < 0.75 * best["score"]


@pytest.mark.parametrize("keeps_logits", [True, False])
def test_a_model_that_learned_noise_is_not_confident(tmp_path, monkeypatch, keeps_logits):
    if not keeps_logits:
        monkeypatch.setattr(coordinator, "MOST_KEPT_LOGITS", 0)
    data = samples.splits(labelled=30, val=150, test=300, contrast=0)
    study = ktgraph.search(data, out=tmp_path, **STEPPED, trials=1, finals=1)
    tested = ktgraph.evaluate(study, data["test"])
    assert abs(tested["mean_confidence"] - tested["accuracy"]) < 0.1
    raw = ktgraph.module(study).model(torch.tensor(data["test"][0]).permute(0, 3, 1, 2) / 64 - 2)
    assert raw.softmax(1).amax(1).mean() > tested["accuracy"] + 0.2


@pytest.fixture(scope="module", params=["pixels", "features"])
def trained(request, solved, tmp_path_factory):
    """A folder with a run, new photos of its kind, and strange ones."""
    folder = tmp_path_factory.mktemp("trained")
    for seed, name in enumerate(("photos", "new")):
        for path in sorted(samples.write_photos(folder / name, 150, seed, side=24).glob("*/*")):
            number = int(path.stem.partition("-")[2])
            # Of many shapes, so that a backbone stretches them, and a few under another label.
            Image.open(path).resize((54 + 3 * (number % 7), 72)).save(path)
            if name == "new" and number % 20 == 0:
                path.rename(folder / name / samples.CLASSES[(number + 1) % 3] / path.name)
    for number in range(12):
        samples.put(folder / "strange" / "ant" / f"{number}.png", samples.scene(number, 24, (1.6, 0.3, 0.3)))
        samples.put(
            folder / "strange" / "bee" / f"{number}.png", Image.new("RGB", (24, 16), (23 * number,) * 3)
        )
    options = STEPPED if request.param == "pixels" else solved | {"model": "ridge"}
    ktgraph.train("supervised", folder / "photos", out=folder / "run", **options)
    return folder


def test_strange_images_are_unknown_and_the_user_is_told(trained):
    own, strange = (run("predict", trained / "run", trained / name, "--csv") for name in ("new", "strange"))
    own_rows, strange_rows = (list(csv.DictReader(io.StringIO(each.out))) for each in (own, strange))
    assert np.mean([row["unknown"] == "True" for row in own_rows]) <= 0.05 and "changed" not in own.err
    assert all(row["unknown"] == "True" and row["label"] in samples.CLASSES for row in strange_rows)
    assert "24 of the 24 images are unknown" in strange.err
    assert "(unknown)" in printed("predict", trained / "run", trained / "strange")
    tested = answer("evaluate", trained / "run", data=trained / "strange")
    assert tested["unknown"] == 24 and any("have changed" in note for note in tested["notes"])


def test_mistakes_and_coverage_are_those_of_the_predictions(trained):
    tested = answer("evaluate", trained / "run", data=trained / "new")
    found = [
        each | {"truth": Path(each["path"]).parent.name}
        for each in answer("predict", trained / "run", trained / "new")
    ]
    wrong = {each["path"]: each for each in found if each["truth"] != each["label"]}
    assert wrong and {each["path"] for each in tested["mistakes"]} == wrong.keys()
    for each in tested["mistakes"]:
        assert each == pytest.approx(
            {key: wrong[each["path"]][key] for key in ("path", "truth", "label", "confidence")}, abs=0.01
        )
    confidences = [each["confidence"] for each in tested["mistakes"]]
    assert confidences == sorted(confidences, reverse=True)
    assert tested["coverage"][0] == {"threshold": 0, "share": 1, "accuracy": tested["accuracy"]}
    for row in tested["coverage"]:
        kept = [each["path"] not in wrong for each in found if each["confidence"] >= row["threshold"]]
        assert (150 * row["share"], 150 * row["share"] * row["accuracy"]) == pytest.approx(
            (len(kept), sum(kept)), abs=1.1
        )
    assert "Most confident mistakes" in printed("evaluate", trained / "run", data=trained / "new")


def test_the_exported_file_has_the_confidences_and_the_unknowns(trained):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert answer("export", trained / "run", out=trained / "model.onnx")["outputs"] == [
        "probabilities",
        "unknown",
    ]
    session = onnxruntime.InferenceSession(trained / "model.onnx")
    found = answer("predict", trained / "run", trained / "new" / "ant", trained / "strange")
    assert {each["unknown"] for each in found} == {True, False}
    for each in found:
        (probabilities,), (unknown,) = session.run(None, {"image": np.array(Image.open(each["path"]))[None]})
        np.testing.assert_allclose(probabilities, list(each["probabilities"].values()), atol=1e-3)
        assert unknown == each["unknown"]


def test_a_test_split_of_other_images_is_reported(tmp_path):
    data = samples.splits(labelled=60)
    usual = ktgraph.train("supervised", data, out=tmp_path / "usual", **samples.QUICK).result
    data["test"] = data["test"][0] // 4, data["test"][1]
    changed = ktgraph.train("supervised", data, out=tmp_path / "changed", **samples.QUICK).result
    assert ["have changed" in " ".join(each["notes"]) for each in (usual, changed)] == [False, True]


def test_chance_is_seldom_taken_for_a_change_and_a_slight_shift_is_seen():
    random = np.random.default_rng(0)
    for images in (1, 5, 30, 1000):
        draws = random.random((500, images))
        assert np.mean([bool(change_notes(images, sum(d < 0.2), sum(d < 0.03))) for d in draws]) < 0.02
    assert "45% of the 200 images are unusual" in change_notes(200, 90, 2)[0]


@pytest.mark.parametrize(
    "command", [["search", "--trials", 3], ["train", "supervised"]], ids=["folds", "holdout"]
)
def test_wrong_labels_are_listed_and_left_as_they_are(tmp_path, solved, command):
    photos, planted = samples.write_photos(tmp_path / "photos", 90, side=24), {}
    for truth, label in (("ant", "bee"), ("bee", "cow"), ("cow", "ant")):
        path = min((photos / truth).glob("0-*"))
        planted[str(path.rename(photos / label / f"moved-{path.name}"))] = {
            "label": label,
            "suggested": truth,
        }
    before, options = (
        sorted(photos.rglob("*")),
        solved | {"data": photos, "out": tmp_path / "out", "model": "ridge"},
    )
    result = answer(*command, **options)
    assert {each.pop("path"): each for each in result["suspect_labels"][:3]} == planted
    assert sorted(photos.rglob("*")) == before and "Labels to check" in printed(*command, **options)
    assert len(result["mistakes"]) == sum(
        total - right for right, total in result.get("best", result)["recall"].values()
    )


def test_right_labels_of_small_classes_are_not_suspect(tmp_path, solved):
    photos = [
        Image.blend(samples.scene(number // 3, 24), samples.scene(100 + number, 24), 0.05)
        for number in range(90)
    ]
    data = ktgraph.load_data((photos, np.arange(90) // 3), copies="bytes")
    assert not ktgraph.train("supervised", data, out=tmp_path, model="ridge", **solved).result[
        "suspect_labels"
    ]


def test_a_varied_pool_does_not_let_in_strangers_that_are_nearly_as_close_as_its_own_images():
    random, layer = np.random.default_rng(0), Layer("b", "output", 0, 400)
    centres = random.standard_normal((2, 400))
    own = centres[0] + 1.2 * random.standard_normal((300, 400))
    table = np.concatenate([own, centres[1] + 0.3 * random.standard_normal((60, 400))])[None].astype(
        np.float16
    )
    pixels, labels = samples.images(360)
    labels[30:] = -1
    splits = ktgraph.load_data((pixels, labels)).split(validate=False)
    numbers = np.array([int(name.rpartition("/")[2]) for name in splits.names])
    kept = without_unrelated(splits, {"b": table[:, numbers]}, [layer]).unlabelled
    assert sorted(numbers[kept]) == list(range(30, 300))


@pytest.mark.parametrize(("classes", "images"), [(2, 20), (10, 20), (2, 200)])
def test_no_confidence_exceeds_what_so_many_right_answers_can_show(classes, images):
    truth = torch.arange(images) % classes
    logits = 50.0 * torch.nn.functional.one_hot(truth)
    top = Calibration.fit(logits, truth, torch.arange(images))(logits).exp().max()
    assert top == pytest.approx(1 - 3 / (images + 6), abs=1e-3)


@pytest.mark.parametrize("related", [5, 90])
def test_unrelated_images_in_the_pool_change_nothing(tmp_path, solved, related):
    photos = tmp_path / "photos"
    for number in range(15 + related):
        photo = Image.blend(samples.scene(number % 3, 24), samples.scene(1000 + number, 24), 0.2)
        samples.put(
            photos / (samples.CLASSES[number % 3] if number < 15 else "unlabelled") / f"own{number}.png",
            photo,
        )

    def train(name, *words):
        return answer(
            "train", "pseudo-label", *words, data=photos, out=tmp_path / name, model="ridge", **solved
        )

    clean = train("clean")
    junk = {
        samples.put(photos / "unlabelled" / f"{n}.png", samples.scene(n, 24, (1.6, 0.3, 0.3)))
        for n in range(120)
    }
    screened, whole = train("screened"), train("whole", "--no-screen-pool")
    assert not clean["data"]["skipped"] and {each["path"] for each in screened["data"]["skipped"]} == junk
    assert "--no-screen-pool" in " ".join(screened["notes"]) and whole["data"]["unlabelled"] == 120 + related
    assert samples.identical(samples.weights(tmp_path / "clean"), samples.weights(tmp_path / "screened"))
    assert all(each["unknown"] for each in ktgraph.predict(tmp_path / "screened", sorted(junk)))
