"""`ktgraph.Classifier`, as scikit-learn's users would take it."""

import pickle

import numpy as np
import pytest
import samples
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import ktgraph


@pytest.fixture
def classifier(solved):
    options = {name: value for name, value in solved.items() if name != "backbone"}
    return ktgraph.Classifier(backbone=solved["backbone"], options=options | {"trials": 3})


def test_it_fits_names_with_unlabelled_images_and_survives_pickling(classifier):
    (pixels, numbers), (new, truth) = samples.images(60, side=24), samples.images(15, 1, side=24)
    names = np.array(["pear", "fig", "yam"], object)
    labels = np.where(np.arange(60) < 18, names[numbers], -1)
    fitted = pickle.loads(pickle.dumps(classifier.fit(pixels, labels)))
    assert fitted.classes_.tolist() == ["fig", "pear", "yam"]
    assert fitted.score(new, names[truth]) > 0.85
    assert (fitted.classes_[fitted.predict_proba(new).argmax(1)] == fitted.predict(new)).all()
    assert fitted.result_["data"]["unlabelled"] == 42
    assert len(fitted.transform(new)) == 15


def test_it_takes_paths_and_works_in_cross_validation(classifier, tmp_path):
    paths = np.array(sorted(map(str, samples.write_photos(tmp_path, 36, side=24).glob("*/*.png"))))
    labels = np.array([10 * samples.CLASSES.index(path.split("/")[-2]) for path in paths])
    assert cross_val_score(classifier, paths, labels, cv=2).min() > 0.8


def test_one_label_a_class_is_enough(classifier):
    pixels, labels = samples.images(33, side=24)
    assert classifier.fit(pixels, np.where(np.arange(33) < 3, labels, -1)).score(pixels, labels) > 0.6


def test_it_says_when_it_is_not_fitted_or_an_image_has_no_answer(classifier, tmp_path):
    with pytest.raises(NotFittedError):
        classifier.predict(samples.images(2)[0])
    good = next(samples.write_photos(tmp_path, 1).glob("*/*.png"))
    (bad := tmp_path / "bad.png").write_text("no")
    with pytest.raises(ktgraph.InputError, match="2 images gave 1"):
        classifier.fit(*samples.images(12, side=24)).predict([good, bad])


def test_a_networks_features_are_the_input_of_its_last_layer(tmp_path):
    run = ktgraph.train("supervised", samples.splits(), out=tmp_path, **samples.QUICK)
    images = samples.images(5)[0]
    weights = samples.weights(tmp_path)
    weight, bias = (weights[f"members.0.network.classifier.{name}"] for name in ("weight", "bias"))
    logits = ktgraph.features(run, images)[1] @ weight.T + bias
    expected = [list(each["probabilities"].values()) for each in run.predict(images)]
    odds, doubt = np.exp(weights["calibration.sharpness"] * logits), weights["calibration.doubt"]
    np.testing.assert_allclose(
        (1 - doubt) * odds / odds.sum(1, keepdims=True) + doubt / 3, expected, atol=1e-5
    )
