"""Labels that are given one at a time, and the file that keeps them."""

import shutil
from pathlib import Path

import pytest
import samples
from commands import answer, refusal

import ktgraph
from ktgraph.data.readers.label_file import NAME, LabelFile


def opened(folder):
    (labelling := ktgraph.Labelling(folder, backbone="none")).prepare()
    return labelling


def label(labelling, count, name=lambda colour: colour):
    shown = []
    for _ in range(count):
        shown.append(labelling.next())
        labelling.give(shown[-1]["path"], name(Path(shown[-1]["path"]).name.split("-")[0]))
    return shown


def labels_of(folder):
    listing = ktgraph.load_data(folder).listing
    return dict(zip(listing.names, listing.labels, strict=True))


def test_each_label_is_saved_at_once_and_the_model_follows(pile):
    before, labelling = sorted(pile.iterdir()), opened(pile)
    shown = label(labelling, 12)
    assert shown[0]["guess"] is None
    assert all(Path(each["path"]).name.startswith(each["guess"]) for each in shown[-5:])
    assert sorted(pile.iterdir()) == sorted([*before, pile / NAME])
    given = {Path(each["path"]).name: Path(each["path"]).name.split("-")[0] for each in shown}
    assert labels_of(pile) == labels_of(pile / NAME) == dict.fromkeys(path.name for path in before) | given

    again = opened(pile)
    assert list(again.summary()["classes"].items()) == list(labelling.summary()["classes"].items())
    scenes = [Path(each["path"]).name.split("-")[1] for each in shown + label(again, 18)]
    assert len(set(scenes)) == 30 and again.next() is None


def test_undo_and_none_of_these(pile):
    labelling = opened(pile)
    label(labelling, 4)
    (last,) = label(labelling, 1, lambda _: "a slip")
    labelling.undo()
    assert labelling.next()["path"] == last["path"] and "a slip" not in labelling.summary()["classes"]
    labelling.give(last["path"], None)
    assert len(found := labels_of(pile)) == 39 and Path(last["path"]).name not in found
    with pytest.raises(ktgraph.InputError, match="Look again"):
        labelling.give(last["path"], "red")


def test_names_stay_text_and_spellings_join(pile):
    labelling = opened(pile)
    for name in ("=1+1", 'a,"b"', "'-x", "Grün ", "grün"):
        label(labelling, 1, lambda _, name=name: name)
    assert ",=" not in (pile / NAME).read_text(encoding="utf-8")
    assert sorted(filter(None, labels_of(pile).values())) == ["'-x", "=1+1", "Grün", "Grün", 'a,"b"']
    for name in (" ", "unlabelled", "(None of these)", "a\0"):
        with pytest.raises(ktgraph.InputError):
            label(labelling, 1, lambda _, name=name: name)


def test_folders_keep_their_labels_unless_they_are_said_not_to_be_classes(pile):
    for folder, pattern in (("2025", "red-1?-*"), ("2026", "red-2?-*")):
        (pile / folder).mkdir()
        for path in pile.glob(pattern):
            shutil.move(path, pile / folder)
    labelling = opened(pile)
    label(labelling, 6)
    assert {"2025", "2026"} < set(answer("data", pile)["classes"])
    labelling.ignore_folders()
    assert set(answer("data", pile)["classes"]) == {"red", "green", "blue"}
    assert len(labels_of(pile)) == 40


@pytest.mark.parametrize(
    "content",
    [
        "Label;Path;mine\r\nrot;red-0-a.png;ok\r\ngrün;green-3-a.png;\r\n;blue-4-a.png;\r\n;;\r\n".encode(
            "cp1252"
        ),
        "path\tlabel\tmine\n./red-0-a.png\trot\tok\ngreen-3-a.png\tgrün\n".encode("utf-16"),
    ],
)
def test_the_file_as_a_spreadsheet_saves_it(pile, content):
    (pile / NAME).write_bytes(content)
    LabelFile(pile).put("blue-4-a.png", "blau")
    given = {name: each for name, each in labels_of(pile).items() if each}
    assert given == {"red-0-a.png": "rot", "green-3-a.png": "grün", "blue-4-a.png": "blau"}
    assert ",ok" in (pile / NAME).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "words"),
    [("a.png,x", "first line"), ("path,label\nred-0-a.png,x\nred-0-a.png,y", "two labels")],
)
def test_a_damaged_file_is_named(pile, content, words):
    (pile / NAME).write_text(content)
    assert words in refusal("data", pile)


def test_a_label_file_takes_nothing_from_what_the_folder_gives(tmp_path):
    for part in ("train", "test"):
        samples.write_photos(tmp_path / "split" / part, 12, seed=len(part))
    LabelFile(tmp_path / "split").put("*", "")
    assert not any("/test/" in each["path"] for each in ktgraph.pick(tmp_path / "split", 24))

    samples.write_photos(tmp_path / "table", 6, names=["near"] * 3)
    rows = [f"../split/train/{name}/5-{n}.png,{name}" for n, name in enumerate(samples.CLASSES)]
    (tmp_path / "table" / "labels.csv").write_text("\n".join(["path,label", *rows]))
    LabelFile(tmp_path / "table").put("near/0-0.png", "ant")
    assert sorted(filter(None, labels_of(tmp_path / "table").values())) == ["ant", "ant", "bee", "cow"]

    samples.write_photos(samples.write_photos(tmp_path / "inbox", 6), 90, 1, ["inbox"] * 3)
    LabelFile(tmp_path / "inbox").put("inbox/1-0.png", "ant")
    assert "inbox" in refusal("data", tmp_path / "inbox")


def test_what_is_left_out_stays_out_of_an_archive_a_pool_and_the_next_picks(pile, tmp_path):
    lines = [
        "path,label,mine",
        "red-10-a.png,(None of these),-5",
        "red-0-a.png,x,",
        "blue-4-a.png,y,",
        "red-11-a.png,,=1",
    ]
    (pile / NAME).write_text("\n".join(lines))
    for text in ("x", None):
        LabelFile(pile).put("red-11-a.png", text)
    assert (pile / NAME).read_text(encoding="utf-8-sig").splitlines() == lines
    assert labels_of(shutil.make_archive(tmp_path / "all", "zip", tmp_path, "pile")) == labels_of(pile)
    assert ktgraph.load_data("digits", unlabelled=pile).counts["unlabelled"] == 39
    run = ktgraph.train("supervised", samples.splits(), out=tmp_path / "run", **samples.QUICK)
    scenes = {int(Path(each["path"]).name.split("-")[1]) for each in ktgraph.label_next(run, pile, 40)}
    assert scenes == set(range(30)) - {0, 4, 10}
