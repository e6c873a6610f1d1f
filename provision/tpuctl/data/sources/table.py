"""CSV files with one image in each row, as Kaggle's digit competition has them."""

import itertools
import math
from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np

from tpuctl.data import limits
from tpuctl.data.sources import table_layout
from tpuctl.data.sources.files import File, unreadable
from tpuctl.data.sources.model import Found, Numbers, Reading
from tpuctl.data.sources.splits import split_of
from tpuctl.data.sources.spool import RawImages
from tpuctl.data.sources.table_layout import Layout

_CELLS_IN_A_BATCH = 1 << 18


def read(files: Sequence[File], reading: Reading) -> Found:
    raw = RawImages(reading)
    for file in files:
        layout = table_layout.find(file, reading)
        split = "unlabelled" if layout.label is None else split_of(file)
        side, step = math.isqrt(len(layout.pixels)), max(1, _CELLS_IN_A_BATCH // layout.width)
        count = 0
        with closing(table_layout.rows(file, layout.encoding)) as every:
            rows = (row for row in every if row[0] >= layout.first_row)
            while batch := list(itertools.islice(rows, step)):
                values = _parse(file, layout, batch)
                images = values[:, layout.pixels].astype(np.uint8).reshape(-1, side, side, 1)
                labels = None if layout.label is None else values[:, layout.label]
                raw.add(file.path, split, images, labels)
                count += len(batch)
        if not count:
            raise unreadable(file.path, "It has a header, but no rows.")
    return raw.found("CSV of pixels", files)


def _parse(file: File, layout: Layout, batch: Sequence[tuple[int, str]]) -> Numbers:
    """Try NumPy's parser, and go cell by cell only for odd spellings or to find the fault."""
    most = np.full(layout.width, np.inf)
    most[list(layout.pixels)] = 255
    if layout.label is not None:
        most[layout.label] = limits.CLASSES - 1
    lines = [line for _, line in batch]
    with suppress(ValueError):
        values = np.loadtxt(lines, np.int32, comments=None, delimiter=layout.separator, ndmin=2)
        if values.shape == (len(batch), layout.width) and ((values >= 0) & (values <= most)).all():
            return values
    bounds = most.tolist()
    return np.array([_row(file, layout, row, line, bounds) for row, line in batch], np.int32)


def _row(file: File, layout: Layout, row: int, line: str, bounds: Sequence[float]) -> list[int]:
    cells = table_layout.cells(line, layout.separator)
    if len(cells) != layout.width:
        raise unreadable(
            file.path, f"Row {row:,} has {len(cells):,} columns, not {layout.width:,}."
        )
    values = []
    for column, (cell, most) in enumerate(zip(cells, bounds, strict=True), 1):
        value = 0.0 if most == math.inf else table_layout.number_in(cell)
        if value is None or not value.is_integer() or not 0 <= value <= most:
            cause = (
                f"Row {row:,}, column {column:,} has {cell[:40]!r}, "
                f"not a whole number from 0 to {most:,.0f}."
            )
            raise unreadable(file.path, cause)
        values.append(int(value))
    return values
