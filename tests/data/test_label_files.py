"""Label files as people and their tools write them, through the command."""

import json
import shutil

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import refusal
from layouts import names_in, pets, read
from PIL import Image

import ktgraph


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("column", ["label", "animal"])
def test_hugging_faces_metadata_gives_the_labels(photos, kind, column):
    root = photos({f"{split}/batch{n}": 4 for split in ("train", "test") for n in range(2)})
    for folder in root.iterdir():
        rows = [
            {"file_name": name, column: ("cat", "dog")[n % 4 > 0]} for n, name in enumerate(names_in(folder))
        ]
        if kind == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), folder / "metadata.parquet")
        else:
            lines = (
                map(json.dumps, rows)
                if kind == "jsonl"
                else map(",".join, [rows[0], *map(dict.values, rows)])
            )
            (folder / f"metadata.{kind}").write_text("\n".join(lines))
    assert read(root)[0] == {"cat": (2, 2), "dog": (6, 6)}
    assert list(read(root, class_depth=1)[0]) == ["batch0", "batch1"]


def test_metadata_about_other_things_leaves_the_class_folders(photos):
    root = photos(cat=4, dog=4)
    rows = "".join(f"{name},{'xy'[n % 2]}\n" for n, name in enumerate(names_in(root)))
    (root / "metadata.csv").write_text("file_name,camera\n" + rows)
    assert list(read(root)[0]) == ["cat", "dog"]
    assert list(read(root, label_column="camera")[0]) == ["x", "y"]


def test_roboflows_columns_of_classes(photos):
    root = photos(train=7, valid=2, test=2)
    for folder in root.iterdir():
        rows = [
            f"{name}, {int(n == 6)}, {n % 2}, {int(n % 2 == 0 and n < 6)}"
            for n, name in enumerate(names_in(folder))
        ]
        (folder / "_classes.csv").write_text("\n".join(["filename, Unlabeled, cat, target", *rows]))
    (root / "README.roboflow.txt").write_text("Exported")
    assert read(root)[:2] == ({"cat": (4, 1), "target": (4, 1)}, 1)
    (root / "train" / "_classes.csv").write_text("filename, cat, dog\n0.png, 1, 1\n1.png, 0, 1")
    assert "line 2 has several labels" in refusal("data", root)


def test_kaggles_ids(tmp_path, noise):
    for folder in ("train_images", "test_images"):
        (tmp_path / folder).mkdir()
        for n in range(6):
            Image.fromarray(noise(8, 8, 3)).save(tmp_path / folder / f"{n:04}.png")
    (tmp_path / "sample_submission.csv").write_text("id,breed\n0000,cat\n0001,cat")
    (tmp_path / "train.csv").write_text(
        "id,breed\n" + "".join(f"{n},{('cat', 'dog')[n % 2]}\n" for n in range(6))
    )
    for source in (tmp_path, tmp_path / "train.csv"):
        counts, _, said = read(source)
        assert counts == {"cat": (3, 0), "dog": (3, 0)}
        assert "'breed' (--label-column)" in said
        assert all(name.startswith("train_images/") for name in ktgraph.load_data(source).split().names)
    (tmp_path / "train.csv").write_text(
        "id,breed,size\n" + "".join(f"{n},{'ab'[n % 2]},{'sl'[n < 2]}\n" for n in range(6))
    )
    assert "--label-column" in refusal("data", tmp_path)
    assert read(tmp_path, label_column="size")[0] == {"l": (2, 0), "s": (4, 0)}


def test_a_name_that_two_files_have_is_refused(photos):
    root = photos(a=2, b=0)
    shutil.copy(root / "a" / "0.png", root / "b")
    (root / "labels.csv").write_text("image,label\n0.png,cat\n1.png,dog")
    assert "could be a/0.png or b/0.png" in refusal("data", root / "labels.csv")


@pytest.fixture
def table(photos):
    """Writes a row for each of eight images, from a pattern in which `file`, `name` and `n` are known."""
    root = photos({"my images": 8})

    def write(header, row, suffix=".csv", encoding="utf-8"):
        rows = [row(file, ("café", "dog")[n % 2], n) for n, file in enumerate(names_in(root))]
        (root / f"labels{suffix}").write_text("\r\n".join(filter(None, [header, *rows])), encoding)
        return root / f"labels{suffix}"

    return write


FOUR_OF_EACH = {"café": (4, 0), "dog": (4, 0)}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_excels_encodings(table, encoding):
    assert read(table("path;label", "{};{}".format, encoding=encoding))[0] == FOUR_OF_EACH


def test_another_encoding_is_guessed_aloud_and_can_be_named(table):
    path = table("path,label", lambda file, _, n: f"{file},{'猫犬'[n % 2]}", encoding="cp932")
    assert "--encoding" in read(path)[2]
    assert set(read(path, encoding="cp932")[0]) == set("猫犬")


PETS = {"cat": (6, 0), "dog": (6, 0)}


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("class,male,female", lambda n, pet: (pet, n // 6, 1 - n // 6), PETS),
        ("species,flash,blurry", lambda n, pet: (pet, int(n == 0), int(n == 1)), PETS),
        ("defective,checked", lambda n, pet: (n % 2, 0), {"0": (6, 0), "1": (6, 0)}),
        ("a,b", lambda n, pet: (int(n < 4), int(n > 7)), {"a": (4, 0), "b": (4, 0), "none": (4, 0)}),
        ("label", lambda n, pet: ((-1, 1)[n % 2],), {"-1": (6, 0), "1": (6, 0)}),
        ("label", lambda n, pet: ({0: "nan", 1: "#N/A"}.get(n, pet),), {"cat": (5, 0), "dog": (5, 0)}),
        ("label,test", lambda n, pet: (pet, n > 7), {"cat": (4, 2), "dog": (4, 2)}),
        ("label,use", lambda n, pet: (pet, "holdout" if n > 7 else "train"), {"cat": (4, 2), "dog": (4, 2)}),
    ],
)
def test_the_labels_and_splits_are_found_among_other_columns(photos, header, row, expected):
    root = photos({"": 12})
    lines = [",".join(map(str, (f"{n}.png", *row(n, ("cat", "dog")[n % 2])))) for n in range(12)]
    # The name is no split, and a row may stand once for each object in its image.
    (root / "blood_test.csv").write_text("\n".join([f"file,{header}", *lines, *lines]))
    assert read(root)[0] == expected


def test_a_table_outranks_folders_of_batches_and_not_numbered_classes(photos):
    root = photos({"images_part_1": 6, "images_part_2": 6})
    (root / "all.csv").write_text("id,label\n" + "".join(f"{n},{('cat', 'dog')[n % 2]}\n" for n in range(12)))
    assert read(root)[0] == PETS
    for number in (1, 2):
        (root / f"images_part_{number}").rename(root / f"grade{number}")
    for heading, value in (("photographer", lambda n: n % 2), ("text", lambda n: f"photo {n}")):
        lines = [f"{name},{value(n)}" for n, name in enumerate(names_in(root))]
        (root / "metadata.csv").write_text("\n".join([f"file_name,{heading}", *lines]))
        assert read(root)[0] == {"grade1": (6, 0), "grade2": (6, 0)}


def test_what_has_no_plain_reading_is_refused_with_its_cause(photos):
    root = photos(pets("fold1/train", "fold1/test", "fold2/train", "fold2/test"))
    assert "Give one of them" in refusal("data", root)
    (root / "list.txt").write_text("".join(f"{name} {n % 2} {n}\n" for n, name in enumerate(names_in(root))))
    assert "--label-column" in refusal("data", root / "list.txt")
    (root / "list.csv").write_text("path,label\n", "utf-16-le")
    assert "--encoding utf-16-le" in refusal("data", root / "list.csv")


def test_a_workbook(photos):
    root, book = photos({"": 8}), openpyxl.Workbook()
    book.active.append(["Notes on this week's photos"])
    for split, numbers in (("Train", range(6)), ("Test", range(6, 8))):
        sheet = book.create_sheet(split)
        for row in [["Week 3"], [], ["Image", "Class"], *([n, ("café", 2.0)[n % 2]] for n in numbers)]:
            sheet.append(row)
    book.save(root / "labels.xlsx")
    assert read(root / "labels.xlsx")[0] == read(root)[0] == {"2": (3, 1), "café": (3, 1)}


def test_a_label_that_is_merged_over_several_rows(photos):
    root, book = photos({"": 8}), openpyxl.Workbook()
    for row in [["Image", "Class"], *([n, {0: "cat", 3: "dog"}.get(n)] for n in range(8))]:
        book.active.append(row)
    book.active.merge_cells("B2:B4")
    book.active.merge_cells("B5:B9")
    book.save(root / "labels.xlsx")
    assert read(root / "labels.xlsx")[0] == {"cat": (3, 0), "dog": (5, 0)}


@pytest.mark.parametrize(
    ("header", "row", "suffix"),
    [
        ("Filename,Category", "{},{}", ".csv"),
        (",Datei,Sorte", "{2},{0},{1}", ".csv"),
        ("class\timage id", "{1}\t{0}", ".tsv"),
        ("", "{},{}", ".csv"),
        ("", "{1};{0}", ".csv"),
        ("", "{} {}", ".txt"),
        ("path,label", "C:\\Users\\me\\{},{}", ".csv"),
    ],
)
def test_other_headers_and_none(table, header, row, suffix):
    assert read(table(header, row.format, suffix))[0] == FOUR_OF_EACH


@pytest.mark.parametrize("word", ["-1", "-1.0", "unlabelled", "Unlabeled", ""])
def test_a_tables_words_for_unlabelled(table, word):
    path = table("path,label", lambda file, name, n: f"{file},{name if n < 6 else word}")
    assert read(path)[:2] == ({"café": (3, 0), "dog": (3, 0)}, 2)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        *((name, ("train", "test")) for name in ("set", "subset", "partition", "Teil")),
        ("Usage", ("Training", "PublicTest")),
        ("is_test", ("False", "True")),
    ],
)
def test_the_split_by_other_names(table, column, values):
    path = table(f"path,label,{column}", lambda file, name, n: f"{file},{name},{values[n >= 6]}")
    assert read(path)[0] == {"café": (3, 1), "dog": (3, 1)}
    assert read(path, split_column="none")[0] == FOUR_OF_EACH


def test_a_table_takes_its_splits_from_the_images_folders(photos):
    root = photos(pets("train", "test"))
    (root / "all.csv").write_text(
        "path,label\n" + "".join(f"{name},{name.split('/')[1]}\n" for name in names_in(root))
    )
    assert read(root / "all.csv")[0] == {"cat": (2, 2), "dog": (2, 2)}


def test_whole_numbers_with_decimals_are_one_class(table):
    path = table("path,label", lambda file, _, n: f"{file},{n % 2}{'.0' * (n > 2)}")
    assert read(path)[0] == {"0": (4, 0), "1": (4, 0)}


def test_a_named_column_of_groups(table):
    path = table("path,label,patient", lambda file, name, n: f"{file},{name},{n // 2}")
    assert len(set(ktgraph.load_data(path, group_column="patient").split().groups)) == 4
    assert "'patient'" in refusal("data", path, group_column="person")
