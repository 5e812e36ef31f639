"""A search behind scikit-learn's interface."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ktgraph.config.options import DataOptions, SearchOptions, TrainOptions, checked, only
from ktgraph.data.dataset import load_data
from ktgraph.data.splits import UNLABELLED
from ktgraph.graph.found import BEST_FOUND
from ktgraph.inference.loading import classifier_of
from ktgraph.inference.module import features
from ktgraph.inference.predict import predict
from ktgraph.models.registry import is_solved
from ktgraph.searching.planning.plan import with_default_model
from ktgraph.searching.search import search
from ktgraph.training.train import train
from ktgraph.utils.errors import InputError


class Classifier(ClassifierMixin, BaseEstimator):
    """`fit` searches for the best graph. Images are paths, PIL images or an array, and a label of −1 means none.

    `options` has any other keywords of `search`. Without `out`, the study is deleted and the model kept in memory.
    After `fit`, `run_` is the model's run and `result_` is what the search found.
    """

    def __init__(
        self,
        budget: str | float | None = None,
        *,
        model: Any = None,
        backbone: Any = None,
        seed: int = 0,
        out: str | Path | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.budget, self.model, self.backbone = budget, model, backbone
        self.seed, self.out, self.options = seed, out, options

    def fit(self, X: Any, y: Any) -> Self:
        labels = np.asarray(y)
        if labels.ndim != 1:
            raise InputError(f"y must have one label for each image, and has the shape {labels.shape}.")
        # In an array of names, −1 has become text.
        known = np.array(
            [
                label not in (UNLABELLED, str(UNLABELLED), None) and label == label
                for label in labels.tolist()
            ],
            bool,
        )
        self.classes_, numbers = np.unique(labels[known], return_inverse=True)
        coded = np.full(len(labels), UNLABELLED)
        coded[known] = numbers
        own = {"budget": self.budget, "model": self.model, "backbone": self.backbone, "seed": self.seed}
        given: Any = checked(SearchOptions, own | (self.options or {}))
        data = load_data((_images(X), coded), **only(DataOptions, given))
        given = {name: value for name, value in given.items() if name not in DataOptions.__annotations__}
        with TemporaryDirectory() as folder:
            out = self.out or folder
            if data.counts["val"]:
                study = search(data, out=out, **given)
                self.run_, self.result_ = study.best, study.result
            else:  # one label a class leaves nothing to search by
                given = with_default_model(given, data)
                self.run_ = train(
                    BEST_FOUND[is_solved(given.get("model"))], data, out=out, **only(TrainOptions, given)
                )
                self.result_ = self.run_.result
            classifier_of(self.run_)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        found = predict(self.run_, images := _images(X))
        _require_all(len(found), images)
        rows = [
            [each["probabilities"][str(number)] for number in range(len(self.classes_))] for each in found
        ]
        return np.array(rows).reshape(len(found), len(self.classes_))

    def predict(self, X: Any) -> NDArray[Any]:
        chosen = self.predict_proba(X).argmax(1)
        return self.classes_[chosen]

    def transform(self, X: Any) -> NDArray[np.float32]:
        """The features that the model classifies by."""
        check_is_fitted(self)
        rows = features(self.run_, images := _images(X))[1]
        _require_all(len(rows), images)
        return rows


def _images(given: Any) -> Any:
    """An array of pixels stays whole. A column or an array of paths becomes a list."""
    return given if getattr(given, "ndim", 1) > 1 else list(given)


def _require_all(found: int, images: Any) -> None:
    if found != len(images):
        raise InputError(
            f"{len(images):,} images gave {found:,} answers: each must be one readable image, once."
        )
