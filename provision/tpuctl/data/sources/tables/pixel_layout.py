"""Works out which columns of a table are an image's pixels, its label and its split."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from tpuctl.data.errors import rejected
from tpuctl.data.sources import pixels
from tpuctl.data.sources.model import NO_LABELS
from tpuctl.data.sources.pixels import Shape
from tpuctl.data.sources.tables import columns
from tpuctl.data.sources.tables.reader import Table, cells, number_in
from tpuctl.errors import BadInput
from tpuctl.units import first_few

_PIXEL_NAME = re.compile(r"(\D*?)[ _.-]*(\d{1,7})(?:[x_,](\d{1,4}))?(?:[x_,](\d))?(\D*)")
_LABEL_COLUMN_HINT = (
    "Name it with `data convert --label-column`: a header, a number, first, last or none."
)


@dataclass(frozen=True)
class Layout:
    names: Sequence[str]
    first_row: int
    width: int
    pixels: tuple[int, ...]
    """One column, if a single cell holds all of an image."""
    shape: Shape
    label: int | None
    split: int | None


def unpacked(cell: str) -> list[str]:
    return re.sub(r"[\[\](),;]", " ", cell).split()


def has_pixels(table: Table) -> bool:
    wide = sum(_is_image(row) for _, row in table.head)
    if len(table.head) == 1 and _named_pixels(table.head[0][1], table):
        return True
    return wide > 0 and wide * 4 >= len(table.head)


def find(table: Table) -> Layout:
    file, context = table.file, table.context
    names, first_row = table.header(lambda row: _is_data(row) and not _is_count(row))
    rows = [row for number, row in table.head if number >= first_row]
    if not rows and len(names) >= pixels.MIN_PIXELS:
        raise rejected(file.where, "It has a header, but no rows.", "Check that it is complete.")
    titles = [str(at) for at, row in table.head if at < first_row and row != names]
    if titles:
        context.notes.append(f"Title rows skipped in {file.name}: {first_few(titles)}.")
    width = max(len(names), Counter(map(len, rows)).most_common(1)[0][0] if rows else 0)
    rows = [row + [""] * (width - len(row)) for row in rows if _is_image(row)] or [[""] * width]
    names = [*names, *[""] * (width - len(names))] if names else []
    packed = [at for at in range(width) if _is_packed(rows[0][at])]
    named = _named_pixels(names, table)
    split = next(
        (
            at
            for at in range(width)
            if at not in named
            and number_in(rows[0][at]) in (None, *([0, 1, 2] if names else []))
            and columns.splits_in(table, names[at] if names else "", {it[at] for it in rows})
        ),
        None,
    )
    ids = {at for at, name in enumerate(names) if columns.is_id(name)}
    free = [at for at in range(width) if at != split]
    image = packed[:1] or named
    others = [at for at in free if at not in image]
    label = _label(table, names, others, ids, rows, first_row, known=bool(image))
    image = image or [at for at in free if at != label and at not in ids]
    count = len(unpacked(rows[0][packed[0]])) if packed else len(image)
    if len(packed) > 1 or not (shape := pixels.shape_of(count, context)):
        raise _no_image(table, count if len(packed) < 2 else 0)
    is_numbered = sum(any(map(str.isdigit, names[at])) or not names[at] for at in image if names)
    if names and not packed and not context.shape and is_numbered * 2 < len(image):
        cause = f"Its columns, such as {names[image[0]]!r}, are not named like pixels."
        raise rejected(file.where, cause, "If they are pixels, add `data convert --shape HxW`.")
    if left := sorted(set(free) - {label, *image}):
        listed = first_few(columns.describe(names, at) for at in left)
        context.notes.append(f"Unused columns of {file.name}: {listed}.")
    if label is not None and not (names and columns.is_label(names[label])):
        context.notes.append(
            f"The labels of {file.name} are from its column {columns.describe(names, label)}."
        )
    return Layout(names, first_row, width, tuple(image), shape, label, split)


def _no_image(table: Table, count: int) -> BadInput:
    wanted = pixels.expected(table.context)
    cause = f"Each row has {count:,} values besides any label, which is not {wanted}."
    if not count:
        cause = "Each row has several lists of numbers, but only one image per row is supported."
    remedy = f"Give each image one row, with a label and the pixels. {pixels.SHAPE_HINT}"
    return rejected(table.file.where, cause, remedy)


def _mostly_numbers(row: Sequence[str]) -> bool:
    # The middle is enough to tell, and a row may have many thousands of cells.
    sample = row[max(0, len(row) // 2 - 20) :][:40]
    return sum(number_in(cell) is not None for cell in sample) * 2 > len(sample)


def _is_packed(cell: str) -> bool:
    return len(cell) > 30 and len(found := unpacked(cell)) >= 16 and _mostly_numbers(found)


def _is_image(row: Sequence[str]) -> bool:
    return (len(row) >= pixels.MIN_PIXELS and _mostly_numbers(row)) or any(map(_is_packed, row))


def _is_data(row: Sequence[str]) -> bool:
    """A short row of numbers is data that was cut, and no title."""
    return _is_image(row) or (len(row) > 3 and all(number_in(it) is not None for it in row))


def _is_count(row: Sequence[str]) -> bool:
    """pandas numbers the columns that have no names."""
    numbers = [it for it in row if it.isdecimal()]
    counted = numbers in ([str(at + it) for at in range(len(numbers))] for it in (0, 1))
    return counted and len(numbers) >= pixels.MIN_PIXELS


def _named_pixels(names: Sequence[str], table: Table) -> list[int]:
    """Return the columns named like pixel12, 3x4 or r12, in the order of their numbers."""
    matches = {at: it for at, name in enumerate(names) if (it := _PIXEL_NAME.fullmatch(name))}
    families = {at: columns.plain(it[1] + it[5]) for at, it in matches.items()}
    sizes = Counter(families.values())
    chosen = [at for at in matches if sizes[families[at]] >= pixels.MIN_PIXELS]
    if not pixels.shape_of(len(chosen), table.context):
        return []
    order = list(dict.fromkeys(families[at] for at in chosen))
    if len(order) == 3:
        # Red, green and blue, in whichever order they were saved.
        shared = set.intersection(*map(set, order))
        order.sort(key=lambda name: _color(name, shared))
    places = {at: [int(it or 0) for it in matches[at].groups()[1:4]] for at in chosen}
    return sorted(chosen, key=lambda at: (places[at], order.index(families[at])))


def _color(family: str, shared: set[str]) -> int:
    name = re.search("red|green|blue", family)
    letter = name[0][0] if name else next((it for it in family if it not in shared), "r")
    return "rgb".find(letter)


def _label(
    table: Table,
    names: Sequence[str],
    among: Sequence[int],
    ids: set[int],
    rows: Sequence[Sequence[str]],
    first_row: int,
    *,
    known: bool,
) -> int | None:
    """`known` means that the pixel columns have been found, and are not in `among`."""
    file, wanted = table.file, table.context.label_column
    rest = [at for at in among if at not in ids]
    if wanted == NO_LABELS or (not known and pixels.shape_of(len(rest), table.context)):
        return None
    named = [at for at in rest if names and columns.is_label(names[at])]
    if wanted and not (len(named) == 1 and wanted in ("first", "last")):
        return columns.chosen(names, rest if wanted in ("first", "last") else among, wanted)
    # A column of comments, or an empty one, cannot be the labels.
    rest = [at for at in rest if not (known and columns.is_comment(names[at] if names else ""))]
    candidates = named or [at for at in rest if any(row[at] for row in rows)]
    if not named and not known:
        if not pixels.shape_of(len(rest) - 1, table.context):
            return None
        candidates = [at for at in rest if all(number_in(row[at]) is None for row in rows)]
        candidates = candidates or [_label_side(table, first_row, rest[0], rest[-1])]
    if len(candidates) > 1:
        listed = first_few((columns.describe(names, at) for at in candidates), 10)
        raise rejected(
            file.where, f"Any of its columns {listed} could be the label.", _LABEL_COLUMN_HINT
        )
    return candidates[0] if candidates else None


def _label_side(table: Table, first_row: int, left: int, right: int) -> int:
    """Look at every row, since a file that is sorted by label starts with only one."""
    seen = {left: Counter[str](), right: Counter[str]()}
    separator = None if table.separator == " " else table.separator
    with closing(table.lines()) as lines:
        for _, line in itertools.dropwhile(lambda row: row[0] < first_row, lines):
            line = line.rstrip(",;| \t")
            if line.count(table.separator) == right and '"' not in line:
                ends = line.split(separator, left + 1)[left:][:1] + line.rsplit(separator, 1)[-1:]
            else:
                ends = cells(line, table.separator)[left : right + 1] or [""]
            seen[left][ends[0].strip()] += 1
            seen[right][ends[-1].strip()] += 1
    for test in (_like_labels, lambda values: len(values) > 1):
        if test(seen[left]) != test(seen[right]):
            return left if test(seen[left]) else right
    cause = "No header names the label column, and both the first and the last could be it."
    raise rejected(table.file.where, cause, _LABEL_COLUMN_HINT)


def _like_labels(seen: Counter[str]) -> bool:
    """Labels are a few small numbers in similar amounts. A corner pixel is blank, or anything."""
    numbers = [it for it in map(number_in, seen) if it is not None]
    spread = len(seen) > 1 and max(seen.values()) < 0.8 * seen.total()
    small = max(numbers, default=0) < min(100, max(10, 2 * len(seen)))
    return spread and small and all(it.is_integer() for it in numbers)
