"""What the names of folders, files and classes mean, however people spell them."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

TRAIN, VAL, TEST = range(3)
PART_NAMES = ("train", "val", "test")
PARTS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
UNLABELLED_NAMES = ("unlabelled", "unlabeled")
# Words that say nothing of a class, as in `training_set` or `unlabelled images`.
FILLERS = {
    word + plural
    for word in "set data dataset split pool folder dir file sample image img photo picture pic".split()  # noqa: SIM905
    for plural in ("", "s")
}
OTHER_SPELLINGS = {
    "train": re.compile(r"\b(trn|train ?val(id|idation)?)\b"),
    "test": re.compile(r"\b(tst|h[eo]ld ?out)\b"),
}
MISSING = ("-1", "-1.0", "nan", "<na>", "#n/a")  # as NumPy, pandas and Excel write a label that is not there
BATCHES = {"batch", "part", "shard", "chunk", "fold"}
GLUED = re.compile(rf"\b({'|'.join([*PARTS, *UNLABELLED_NAMES])})({'|'.join(FILLERS)}|labels)\b")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`TrainData2`, `train_data` and `traindata` are all ("train", "data")."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).lower()
    for word, spellings in OTHER_SPELLINGS.items():
        spaced = spellings.sub(word, spaced)
    return tuple(GLUED.sub(r"\1 \2", spaced).split())


def split_word(name: str) -> str | None:
    """The word of a name that is a split's, unless it names two different splits."""
    found = [word for word in words(name) if word in PARTS]
    return found[-1] if len({PARTS[word] for word in found}) == 1 else None


def other_words(name: str) -> tuple[str, ...]:
    return tuple(word for word in words(name) if word not in PARTS and word not in FILLERS)


def parts_of(split_words: Iterable[str]) -> dict[str, int]:
    """Beside another validation split, `eval` is the test split."""
    found = {word: PARTS[word] for word in split_words}
    has_val = any(part == VAL and not word.startswith("eval") for word, part in found.items())
    return {word: TEST if has_val and word.startswith("eval") else part for word, part in found.items()}


def means_unlabelled(name: str) -> bool:
    rest = other_words(name)
    return name.strip().lower() in MISSING or (len(rest) == 1 and rest[0] in UNLABELLED_NAMES)


def are_batches(names: Iterable[str]) -> bool:
    """Whether folders are called like `images_part_1` and `batch2`, which says nothing of their classes."""
    return all(
        words(name) and re.search(r"\d", name) and BATCHES.issuperset(other_words(name)) for name in names
    )


def class_key(name: str) -> str:
    """The same for spellings of one class. Single letters keep their case, since `A` and `a` may be two."""
    plain = tidied(re.sub("[\u200b\ufeff]", "", name).replace("_", " "))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain.casefold()) if len(plain) > 1 else plain or name


def tidied(text: str) -> str:
    """One spelling for text that looks the same, such as with a non-breaking space."""
    return composed(" ".join(text.split()))


def composed(name: str) -> str:
    """One spelling of accented letters, which systems store differently, and some not in UTF-8."""
    if name.isascii():
        return name
    name = re.sub("[^/]*[\udc80-\udcff][^/]*", lambda part: decode_text(os.fsencode(part[0]))[0], name)
    return unicodedata.normalize("NFC", name)


def decode_text(content: bytes, encoding: str | None = None) -> tuple[str, str]:
    """The text and its encoding: the one given, or its byte-order mark's, or UTF-8, or else Excel's western one."""
    from bs4 import UnicodeDammit

    read = UnicodeDammit(
        content, [encoding] if encoding else [], user_encodings=["utf-8", "cp1252", "latin-1"]
    )
    return read.unicode_markup or "", read.original_encoding or "utf-8"
