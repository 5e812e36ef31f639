import pytest

from ktgraph.data.dataset import load_data
from ktgraph.utils.errors import InputError

CLEAN = """path,label,split,group
img/0.png,01,train,p0
img/1.png,NA,train,p1
img/2.png,no way,,p1
img/3.png,01,val,p2
img/4.png,NA,test,p3
caf\u00e9/5.png,,,
"""


@pytest.fixture
def table(photos):
    path = photos({"img": 5, "caf\u00e9": 1}) / "labels.csv"

    def write(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("path,label", "Path,LABEL").replace("val,", "Validation,"),
        "Parts, week 3\n\n" + CLEAN.replace("\n", ",\n,,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\u00e9", "e\u0301").replace(" ", "\u00a0"),
        CLEAN + "path,label,split,group\n",
    ],
)
def test_spreadsheet_forms_read_alike(table, text):
    splits = load_data(table(text)).split()
    assert splits.classes == ("01", "NA", "no way")
    assert splits.assignment() == {
        "labelled": ["img/0.png", "img/1.png", "img/2.png"],
        "val": ["img/3.png"],
        "test": ["img/4.png"],
        "folds": [],
    }
    assert (len(splits.unlabelled), len(set(splits.groups)), splits.skipped) == (1, 5, ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("path,", "file,").replace("img/", "gone/"), "'file', 'label'.*--path-column"),
        (CLEAN.replace("test", "tset"), "line 6, split: 'tset'.*Did you mean 'test'"),
        (CLEAN.replace("img/1.png", ""), "line 3 has no path"),
        (CLEAN.replace("p3", "p3,x"), "line 6 has more cells"),
        (CLEAN.replace("group", "label"), "two columns named label"),
        (CLEAN.replace("no way", '"no way'), "line break"),
        (CLEAN.replace("img/", "gone/"), r"gone.0\.png"),
        ("path,label\n", "no rows"),
    ],
)
def test_faults_are_named(table, text, message):
    with pytest.raises(InputError, match=message):
        load_data(table(text))


def test_a_missing_file_is_skipped(table):
    (skipped,) = load_data(table(CLEAN + "img/9.png,01\n")).split().skipped
    assert skipped.path.endswith("9.png")
    assert "No such file" in skipped.reason
