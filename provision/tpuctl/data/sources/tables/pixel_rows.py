"""Parses the rows of a table of pixels, a batch at a time."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpuctl.data.errors import FIX_ROW, rejected, unreadable
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import ReadContext
from tpuctl.data.sources.tables import pixel_layout
from tpuctl.data.sources.tables.pixel_layout import Layout
from tpuctl.data.sources.tables.reader import Table, cells, number_in

_CELLS_IN_A_BATCH = 1 << 18


@dataclass(frozen=True)
class Batch:
    rows: Sequence[int]
    values: NDArray[Any]
    labels: list[str]
    splits: list[str]
    """These two are as written, and empty if the table has no such column."""


def batches(table: Table, layout: Layout) -> Iterator[Batch]:
    step = max(1, _CELLS_IN_A_BATCH // layout.shape.size)
    with closing(table.lines()) as every:
        rows = (row for row in every if row[0] >= layout.first_row)
        while batch := list(itertools.islice(rows, step)):
            if (
                parsed := _parse_with_numpy(table, layout, batch)
                or _parse_cell_by_cell(table, layout, batch)
            ).rows:
                yield parsed


def _parse_with_numpy(
    table: Table, layout: Layout, batch: Sequence[tuple[int, str]]
) -> Batch | None:
    """Cut the other cells off both ends of each row, and give NumPy's parser the pixels."""
    separator, first = table.separator, min(layout.pixels)
    after = layout.width - first - len(layout.pixels)
    if max(layout.pixels) != layout.width - after - 1:
        return None
    middles, outers = [], []
    for _, line in batch:
        *left, rest = line.rstrip(",;| \t").replace('"', "").split(separator, first)
        middle, *right = rest.rsplit(separator, after)
        if len(left) != first or len(right) != after:
            return None
        middles.append(middle)
        outers.append(left + right)
    # Counted from the end, a column on the right has the same place with or without the pixels.
    places = [
        at if at is None or at < first else at - layout.width for at in (layout.label, layout.split)
    ]
    labels, splits = (
        [it[at].strip() for it in outers] if at is not None else [""] * len(batch) for at in places
    )
    is_packed = len(layout.pixels) == 1
    for kind in (np.int32, np.float32):
        with suppress(ValueError):
            delimiter = None if is_packed else separator
            values = np.loadtxt(middles, kind, comments=None, delimiter=delimiter, ndmin=2)
            if values.shape != (len(batch), layout.shape.size):
                return None
            if not is_packed and list(layout.pixels) != sorted(layout.pixels):
                values = values[:, np.array(layout.pixels) - first]
            return Batch([row for row, _ in batch], values, labels, splits)
    return None


def _parse_cell_by_cell(table: Table, layout: Layout, batch: Sequence[tuple[int, str]]) -> Batch:
    """Go cell by cell, for unusual number formats or to locate an error."""
    path, rows, images, labels, splits = table.file.where, [], [], [], []
    for row, line in batch:
        found = cells(line, table.separator)
        if layout.names and found == list(layout.names[: len(found)]):
            continue  # Files that were joined repeat their header.
        if not max(layout.pixels) < len(found) <= layout.width:
            cause = f"Row {row:,} has {len(found):,} columns, not {layout.width:,}."
            raise unreadable(path, cause, FIX_ROW)
        found += [""] * (layout.width - len(found))
        written = [found[at] for at in layout.pixels]
        if len(written) == 1:
            written = pixel_layout.unpacked(written[0])
        if len(written) != layout.shape.size:
            cause = f"Row {row:,} has {len(written):,} pixels, not {layout.shape.size:,}."
            raise unreadable(path, cause, FIX_ROW)
        values = list(map(number_in, written))
        if None in values:
            at = values.index(None)
            raise _bad_pixel(table, layout, row, at, written[at], "not a number", FIX_ROW)
        rows.append(row)
        images.append(values)
        labels.append("" if layout.label is None else found[layout.label])
        splits.append("" if layout.split is None else found[layout.split])
    return Batch(rows, np.array(images, np.float64), labels, splits)


def scale_of(file: File, batch: Batch, context: ReadContext) -> int:
    values = batch.values
    if values.dtype.kind == "f" and values.max() <= 1 and (values != np.floor(values)).any():
        context.notes.append(f"The pixels of {file.name} were scaled from 0-1 to 0-255.")
        return 255
    return 1


def as_bytes(table: Table, layout: Layout, batch: Batch, scale: int) -> NDArray[np.uint8]:
    values = batch.values
    if values.dtype.kind == "i" and scale == 1 and 0 <= values.min() <= values.max() <= 255:
        return values.astype(np.uint8)
    fits = (values >= 0) & (values <= 255 // scale)
    if values.dtype.kind == "f" and scale == 1:
        fits &= values == np.floor(values)
    if not fits.all():
        row, at = divmod(int(fits.argmin()), values.shape[1])
        kind = "not a whole number from 0 to 255" if scale == 1 else "not from 0 to 1 as others are"
        remedy = "Save the pixels as whole numbers from 0 to 255, as they were before normalizing."
        raise _bad_pixel(table, layout, batch.rows[row], at, f"{values[row, at]:g}", kind, remedy)
    whole: NDArray[np.uint8] = (np.rint(values * scale) if scale > 1 else values).astype(np.uint8)
    return whole


def _bad_pixel(
    table: Table, layout: Layout, row: int, at: int, cell: str, fault: str, remedy: str
) -> Exception:
    place = f"column {layout.pixels[at] + 1:,}" if len(layout.pixels) > 1 else f"pixel {at + 1:,}"
    return rejected(table.file.where, f"Row {row:,}, {place} has {cell[:40]!r}, {fault}.", remedy)
