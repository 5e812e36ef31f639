import itertools
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from commands import answer, refusal, run
from sklearn.linear_model import Ridge

import ktgraph
from ktgraph.labelling.choosing import PENALTY, choices, ridge_scores


def parts(found, which):
    return [Path(each["path"]).name.split("-")[which] for each in found]


@pytest.mark.parametrize("has_scores", [False, True])
def test_the_choices_are_those_of_the_plain_greedy_rule(has_scores):
    random = torch.Generator().manual_seed(0)
    x = torch.nn.functional.normalize(torch.randn(40, 6, generator=random))
    alike, scores = x @ x.T, torch.randn(40, 3, generator=random) if has_scores else None
    groups, is_done = np.arange(40) // 2, np.arange(40) < 2
    worth = np.ones(40)
    if has_scores:
        gaps = [sorted(row)[-1] - sorted(row)[-2] for row in scores.tolist()]
        worth = np.array([(sum(other > gap for other in gaps) / 40) ** 3 for gap in gaps])
    chosen = [0, 1]
    for _ in range(8):
        free = [i for i in range(40) if groups[i] not in groups[chosen]]
        chosen.append(max(free, key=lambda i: worth @ alike[[*chosen, i]].amax(0).clamp(min=0).numpy()))
    assert list(itertools.islice(choices(alike, groups, is_done, ~is_done, scores), 8)) == chosen[2:]


def test_the_quick_model_is_ridge_regression_with_even_classes():
    x, labels = (
        torch.randn(20, 5, generator=torch.Generator().manual_seed(0)),
        torch.tensor([0] * 6 + [2] * 2 + [-1] * 12),
    )
    targets, weights = np.eye(3)[labels[:8]] - 0.5, [4 / 6] * 6 + [2] * 2
    expected = Ridge(PENALTY, fit_intercept=False).fit(x[:8].numpy(), targets, weights).predict(x.numpy())
    found = ridge_scores(x @ x.T, labels, 3)
    np.testing.assert_allclose(found[:, ::2], expected[:, ::2], atol=1e-3)
    assert (found[:, 1] == -np.inf).all()


def test_with_no_labels_the_picks_cover_the_pile_and_no_scene_twice(pile, backbone):
    assert set(parts(answer("pick", data=pile, count=3, backbone=backbone), 0)) == {"red", "green", "blue"}
    result = run("pick", "--json", data=pile, count=35, backbone="none")
    assert "Only 30 groups" in result.err
    assert sorted(map(int, parts(answer("pick", data=pile, count=35, backbone="none"), 1))) == list(range(30))


def test_no_pick_is_of_a_scene_that_has_a_label_even_if_that_is_elsewhere(pile, tmp_path):
    for path in pile.glob("*-b.png"):
        (folder := tmp_path / "labelled" / path.name.split("-")[0]).mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    model = ktgraph.train(
        "supervised", tmp_path / "labelled", out=tmp_path / "run", backbone="none", **samples.QUICK
    )
    beside = answer("pick", data=tmp_path / "labelled", unlabelled=pile, count=30, backbone="none")
    by_model = answer("pick", data=pile, count=30, model=model.folder)
    for found in (beside, by_model, answer("predict", model.folder, pile, next=30)):
        assert sorted(map(int, parts(found, 1))) == list(range(10, 30))
    assert all(each["reason"].startswith("may be") for each in beside + by_model)


def test_a_search_finds_the_features_that_picking_computed(pile, solved, empty_cache, tmp_path, monkeypatch):
    found = ktgraph.pick(pile, 12, backbone=solved["backbone"])
    lines = (
        f"{Path(each['path']).name},{colour}" for each, colour in zip(found, parts(found, 0), strict=True)
    )
    (pile / "ktgraph-labels.csv").write_text("\n".join(["path,label", *lines]))
    monkeypatch.setattr("ktgraph.inputs.features.FeatureCache._extract", None)
    result = answer(
        "train", "supervised", data=pile, out=tmp_path / "run", model="ridge", backbone=solved["backbone"]
    )
    assert result["data"]["labelled"] + result["data"]["val"] == 12


def test_images_in_memory_and_bad_counts():
    assert len(ktgraph.pick(samples.images(20)[0], 4)) == 4
    assert "--count" in refusal("pick", data="digits", count=0)
