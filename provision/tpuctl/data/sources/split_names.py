"""Recognizes train, test and validation in the name of a file or folder, or in a table cell."""

import filecmp
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import ReadContext
from tpuctl.units import first_few

_SPELLINGS = {
    "train": "train|training|trn|trainval|entrenamiento|entrainement|entraînement|treino"
    "|treinamento|训练集?|訓練|学習|학습",
    "test": "test|tests|testing|tst|t10k|holdout|heldout|prueba|teste|测试集?|測試|テスト|테스트",
    "val": "val|valid|validation|validate|validating|vld|dev|devel|development|eval|evaluation"
    "|validaci[oó]n|valida[cç][aã]o|validierung|验证集?|検証|검증",
    "unlabelled": "unlabell?ed|unsup|pred|predict|predictions?|inference",
}
# Words that say how data is kept, and nothing of what it shows.
_FILLER = (
    "sets?|splits?|data|datasets?|daten|images?|imgs?|pics?|pictures?|photos?|files?|samples?"
    "|examples?|labels?|annotations?|list|dir|folder|raw|all|full|final|new|seg|public|private"
    "|jpe?gs?|jpegimages|png|resized|v|x|y|the|for|to"
)
_PATTERNS = {
    split: re.compile(rf"(?:x|y|public|private)?(?:{spellings})(?:{_FILLER})?")
    for split, spellings in _SPELLINGS.items()
}
_IS_FILLER = re.compile(_FILLER).fullmatch


@dataclass(frozen=True)
class Name:
    split: str | None
    rest: tuple[str, ...]
    """Its other words, without fillers. If there are any, as in test_tube, it may be no split."""

    @property
    def certain(self) -> str | None:
        return None if self.rest else self.split


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    return re.findall(r"t10k|[^\W\d_]+", re.sub(r"(?<=h[eo]ld)[ _-](?=out)", "", spaced))


@lru_cache(maxsize=4096)
def parse(name: str) -> Name:
    found, rest = set(), []
    for word in words(name):
        if split := next((it for it in _PATTERNS if _PATTERNS[it].fullmatch(word)), None):
            found.add(split)
        elif not _IS_FILLER(word):
            rest.append(word)
    if {"train", "test"} <= found:
        return Name(None, ("train", "test", *rest))
    # train_val is for training, and test_dev for testing.
    return Name(next((it for it in _PATTERNS if it in found), None), tuple(rest))


def is_filler(name: str) -> bool:
    """Return whether a name such as "images" is no class and no split. A number is a class."""
    return parse(name) == Name(None, ()) and len("".join(words(name))) > 1


def without_split(name: str) -> str:
    """Return great_dane for great_dane_test."""
    pieces = re.split(r"([ _.-]+)", name)
    rest = "".join(it for it in pieces if not parse(it).certain).strip(" _.-")
    return "_".join(parse(name).rest) if parse(rest).split else rest


def stem(name: str) -> str:
    return re.sub(r"(\.(csv|tsv|txt|jsonl?|npy|npz|zip|tar|tgz|gz))+$", "", name, flags=re.I)


def of_file(file: File) -> str | None:
    """A name that is only a split counts first, so that train/test_tubes.csv is for training."""
    names = [parse(stem(part)) for part in reversed(file.parts)]
    splits = [it.certain for it in names] + [it.split for it in names]
    return next(filter(None, splits), None)


def assign(files: Sequence[File], context: ReadContext, *, titles: bool = False) -> dict[File, str]:
    """Return the split of each file that is to be used. `titles` says that names may be prose."""
    named = {file: of_file(file) for file in _distinct(files, context, titles=titles)}
    found = set(named.values()) - {None}
    if titles and not ("train" in found and len(found) > 1):
        # "The Test of Love" names no split, unless a training file stands beside it.
        # love_test.txt does, beside love.txt.
        plain = {parse(stem(file.base)).rest for file in named if not named[file]}
        for file in named:
            names = [parse(stem(part)) for part in file.parts]
            if not any(it.certain for it in names) and names[-1].rest not in plain:
                named[file] = None
    if context.source.is_file() and [file.path for file in files] == [context.source]:
        if named[files[0]] not in ("train", None):
            context.notes.append(f"{files[0].name} is the only file, so it is used for training.")
        return {files[0]: "train"}
    if "train" not in named.values():
        return {file: split or "train" for file, split in named.items()}
    if others := [file.name for file, split in named.items() if not split]:
        context.notes.append(
            f"Skipped, because they name no split and may be test data: {first_few(others)}. "
            "To use one, put train or test in its name."
        )
    return {file: split for file, split in named.items() if split}


def _distinct(files: Sequence[File], context: ReadContext, *, titles: bool) -> list[File]:
    """Kaggle often has a file twice, and a held-out example must not also be trained on."""
    kept: dict[tuple[str, str | None], list[File]] = {}
    duplicates = []
    for file in files:
        alike = kept.setdefault((file.base, of_file(file)), [])
        if not titles and alike and filecmp.cmp(alike[0].path, file.path, shallow=False):
            duplicates.append(file)
        else:
            alike.append(file)
    if duplicates:
        context.notes.append(f"Skipped duplicate files: {first_few(it.name for it in duplicates)}.")
    return [file for file in files if file not in duplicates]
