"""Numbers the classes from labels as people write them, and reads files of class names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from tpuctl.data.errors import FIX_ROW, rejected
from tpuctl.data.sources import split_names
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import ReadContext
from tpuctl.data.sources.tables import columns
from tpuctl.data.sources.tables.reader import Table, number_in, open_table
from tpuctl.errors import BadInput

_NAME_FILE = re.compile(
    r"(.*[_. -])?(classes|labels|categories|names|(class|label|category|cat)[_ -]?"
    r"(names?|map(ping)?|list|index|indices|dict|to_name|to_idx|num_to_\w+)|id2label|label2id)"
    r"(\.txt|\.csv|\.tsv|\.json)?"
)


def key(label: str) -> str:
    """Return what all spellings of a label share: 7 for 07 and 7.0, and cat for Cat."""
    if (number := number_in(label)) is not None and number.is_integer():
        return str(int(number))
    label = _normalized(label)
    # In a set of letters, a and A are two classes.
    return label.casefold() if len(label) > 2 else label


def _normalized(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).replace("\0", "").split())


def natural_sort_key(name: str) -> list[str | int]:
    """A sort key that puts 2 before 10, and class_2 before class_10."""
    return [int(it) if at % 2 else it for at, it in enumerate(re.split(r"([0-9]{1,30})", name))]


def ordered(labels: Mapping[str, int], context: ReadContext) -> tuple[str, ...]:
    """Return the classes' names in label order, given how often each spelling occurs."""
    spellings: dict[str, list[str]] = {}
    for label, _ in Counter(labels).most_common():
        spellings.setdefault(key(label), []).append(label)
    for same, spelled in spellings.items():
        if len(spelled) > 1 and number_in(same) is None:
            context.notes.append(f"{spelled[0]!r} and {spelled[1]!r} were merged into one class.")
    names = [
        same if number_in(it) is not None and not it.isdecimal() else _normalized(it)
        for same, (it, *_) in spellings.items()
    ]
    return tuple(sorted(names, key=natural_sort_key))


def numbered(labels: Iterable[str], names: Sequence[str]) -> list[int]:
    """Return the place of each label's class among `names`, or -1 if it has none."""
    places = {key(name): at for at, name in enumerate(names)}
    return list(map(cache(lambda label: places.get(key(label), -1)), labels))


def require_single(path: Path, column: str, labels: Collection[str]) -> None:
    """Refuse distinct values that are lists of labels, or measurements."""
    for label in sorted(labels):
        if (number := number_in(label)) is not None:
            if not number.is_integer():
                cause = f"The label {label!r} is not a whole number. Regression is not supported."
                raise rejected(path, cause, "Give each image a class: a name or a whole number.")
            continue
        members = [it for it in re.split(r"""[\s,;|\[\]'"]+""", label) if it]
        if len(members) > 1 and (
            re.search(r"\||^\[", label)
            or all(it in labels or it.isdecimal() for it in members)
            or (any(it in labels for it in members) and re.search("[;,]", label))
            or columns.plain(column) == "tags"
        ):
            raise several_labels(path, f"The label {label!r} is a list.")


def lone_word(counts: Mapping[str, int]) -> str | None:
    """Return the only label that is not a number, such as #REF!, if it occurs just once."""
    words = [label for label in counts if number_in(label) is None]
    return words[0] if len(words) == 1 == counts[words[0]] and len(counts) > 2 else None


def lone_word_error(path: Path, row: int, label: str) -> BadInput:
    cause = f"Row {row:,} has the label {label!r}, and all others are numbers."
    return rejected(path, cause, FIX_ROW)


def several_labels(path: Path, evidence: str) -> BadInput:
    cause = f"{evidence} An image may have only one label: multi-label data is not supported."
    return rejected(path, cause, "Give each image one label, or have your job read the files.")


def name_files(files: Iterable[File]) -> list[File]:
    return [
        file
        for file in files
        if _NAME_FILE.fullmatch(file.base) and not split_names.parse(file.base).split
    ]


def names_for(
    numbers: Collection[int], files: Sequence[File], context: ReadContext
) -> tuple[dict[int, str], list[File]]:
    """Return a name for each of these labels and the file that gave them, if one does."""
    for file in name_files(files):
        names = _names_in(open_table(file, context), numbers)
        names = {number: _normalized(name) for number, name in names.items() if name}
        if names and names.keys() >= set(numbers):
            context.notes.append(f"The class names are from {file.name}.")
            return names, [file]
        context.notes.append(
            f"{file.name} was not used: it does not give one name to each label from "
            f"{min(numbers)} to {max(numbers)}. Name them with `data convert --classes`."
        )
    return {}, []


def _names_in(table: Table, numbers: Collection[int]) -> dict[int, str]:
    rows = [row for _, row in table.rows() if row and not row[0].startswith("#")]
    if table.separator == " ":
        rows = [[row[0].rstrip(":.") or row[0], *row[1:]] for row in rows]
    for at in (0, -1):
        indexed = [row for row in rows if len(row) > 1 and key(row[at]).isdecimal()]
        if len(indexed) * 2 > len(rows):
            rests = (row[1:] if at == 0 else row[:-1] for row in indexed)
            names = [" ".join(it) if table.separator == " " else it[0] for it in rests]
            found = dict(zip((int(key(row[at])) for row in indexed), names, strict=True))
            return found if len(found) == len(set(names)) == len(indexed) else {}
    if len(rows) == 1 and table.separator != " ":
        names = rows[0]
    else:
        names = [(" " if table.separator == " " else ", ").join(row) for row in rows]
    if names and (columns.is_label(names[0]) or columns.is_id(names[0])):
        del names[0]
    # A list has no numbers to check it by, so a title or a missing line would shift every name.
    first = 0 if len(names) == max(numbers) + 1 else 1
    fits = len(set(names)) == len(names) == max(numbers) + 1 - first
    return dict(enumerate(names, first)) if fits else {}
