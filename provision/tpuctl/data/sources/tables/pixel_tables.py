"""Reads tables with one image in each row, such as Kaggle's Digit Recognizer and FER-2013."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tpuctl.data import limits
from tpuctl.data.errors import FIX_ROW, rejected
from tpuctl.data.sources import classes, pixels, split_names
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import NO_LABELS, Dataset, ReadContext
from tpuctl.data.sources.spool import RawImages
from tpuctl.data.sources.tables import columns, pixel_layout, pixel_rows
from tpuctl.data.sources.tables.pixel_layout import Layout
from tpuctl.data.sources.tables.pixel_rows import Batch
from tpuctl.data.sources.tables.reader import Table, number_in, open_table
from tpuctl.units import first_few

KIND = "CSV of pixels"
_PAIR = "Name each pair of files alike, as in x_train.csv and y_train.csv."
_LABEL_FILE = re.compile(r"(?!.*pred).*(label|target|\by(\b|train|test|val))")
# What the names of a file of pixels and of its labels do not share.
_ROLE = re.compile(r"(?i)labels?|targets?|images?|pixels?|features?|data|[xy\W_]")


class _Labels:
    """Numbers each spelling as it comes, since the classes are known only after the last row."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self.counts = Counter[str]()
        self.first_seen: dict[str, tuple[File, int]] = {}

    def encode(self, file: File, rows: Sequence[int], labels: Sequence[str]) -> NDArray[np.int32]:
        self.counts.update(labels)
        for row, label in zip(rows, labels, strict=True):
            if label not in self.codes:
                self.codes[label], self.first_seen[label] = len(self.codes), (file, row)
        limits.require(file.where, len(self.codes), limits.MAX_CLASSES, "classes")
        return np.array([self.codes[label] for label in labels], np.int32)

    def resolve(self, context: ReadContext) -> tuple[tuple[str, ...], NDArray[np.int32]]:
        """Return the classes' names, none if they are bare numbers, and each code's label."""
        numbers = {label: number_in(label) for label in self.codes}
        words = [label for label, number in numbers.items() if number is None]
        lone_word = classes.lone_word(self.counts)
        for label, number in numbers.items():
            file, row = self.first_seen[label]
            if label in columns.MISSING:
                raise rejected(file.where, f"Row {row:,} has no label.", FIX_ROW)
            if label == lone_word:
                raise classes.lone_word_error(file.where, row, label)
            if number is not None and not (number.is_integer() and number < limits.MAX_CLASSES):
                most = limits.MAX_CLASSES - 1
                cause = f"Row {row:,} has the label {label!r}, not a class from 0 to {most:,}."
                raise rejected(file.where, cause, "Give each image a class: a name or a number.")
        if not words and all((it or 0) >= 0 for it in numbers.values()):
            return (), np.array(list(numbers.values()), np.int32)
        classes.require_single(context.source, "", self.codes)
        names = classes.ordered(self.counts, context)
        return names, np.array(classes.numbered(self.codes, names), np.int32)


def read(files: Sequence[File], others: Sequence[File], context: ReadContext) -> Dataset:
    raw, labels, used = RawImages(context), _Labels(), list[File]()
    assigned, shape = split_names.assign(files, context), None
    _require_one_set(assigned, context)
    # Training data first: the others follow its channel order.
    for file, split in sorted(assigned.items(), key=lambda it: it[1] != "train"):
        table = open_table(file, context)
        layout = pixel_layout.find(table)
        label_file, file_labels = _separate_labels(table, layout, split, others)
        if label_file and label_file in used:
            cause = f"The labels in {label_file.name} belong to another file."
            raise rejected(file.where, cause, _PAIR)
        used += [file, label_file] if label_file else [file]
        done, scale = 0, 0
        for batch in pixel_rows.batches(table, layout):
            if shape is None or shape.size != layout.shape.size:
                shape = pixels.with_channel_order(layout.shape, batch.values, file, context)
            scale = scale or pixel_rows.scale_of(file, batch, context)
            images = shape.images(pixel_rows.as_bytes(table, layout, batch, scale))
            written = batch.labels
            if label_file:
                written = (file_labels[done : done + len(written)] + written)[: len(written)]
            done += len(written)
            for name, chosen in _by_split(table, layout, batch, split).items():
                ours = [written[at] for at in chosen]
                if (
                    name == "unlabelled"
                    or (layout.label is None and not label_file)
                    or (name != "train" and all(it in (*columns.MISSING, "?") for it in ours))
                ):
                    raw.add(file.where, "unlabelled", images[chosen], None)
                else:
                    codes = labels.encode(file, [batch.rows[at] for at in chosen], ours)
                    raw.add(file.where, name, images[chosen], codes)
        if label_file and done != len(file_labels):
            cause = f"It has {len(file_labels):,} labels, and {file.name} has {done:,} images."
            raise rejected(label_file.where, cause, "Give it one row for each image.")
    if not labels.codes and context.label_column not in (None, NO_LABELS, "first", "last"):
        cause = f"It has no column {context.label_column!r} besides the pixels."
        raise rejected(used[0].where, cause, "Check --label-column.")
    names, numbers = labels.resolve(context)
    found = raw.dataset(KIND, used, names)
    parts = {
        split: replace(part, numbers=numbers[part.numbers]) if part.key == "label" else part
        for split, part in found.parts.items()
    }
    return replace(found, parts=parts)


def _require_one_set(assigned: Mapping[File, str], context: ReadContext) -> None:
    """EMNIST has digits and letters side by side, and label 1 is another thing in each."""
    train, held = (
        {
            split_names.parse(it.base).rest
            for it, split in assigned.items()
            if (split == "train") == trains
        }
        for trains in (True, False)
    )
    if len(train & held) > 1:
        cause = f"It contains several datasets: {first_few(file.name for file in assigned)}."
        raise rejected(context.source, cause, "Put each dataset in its own folder.")
    if len(joined := [file.name for file, split in assigned.items() if split == "train"]) > 1:
        context.notes.append(f"These files were joined for training: {first_few(joined)}.")


def _separate_labels(
    table: Table, layout: Layout, split: str, others: Sequence[File]
) -> tuple[File | None, list[str]]:
    """Return the labels that y_train.csv has for X_train.csv, one for each image."""
    if layout.label is not None or table.context.label_column == NO_LABELS:
        return None, []
    fitting = [
        other
        for other in others
        if (split_names.of_file(other) or "train") == split
        and _LABEL_FILE.match(" ".join(split_names.words(other.parts[-1])))
    ]
    own = _ROLE.sub("", table.file.name)
    fitting = [it for it in fitting if _ROLE.sub("", it.name) == own] or fitting
    if len(fitting) > 1:
        cause = f"Its labels could be in any of {first_few(it.name for it in fitting)}."
        raise rejected(table.file.where, cause, _PAIR)
    if not fitting:
        return None, []
    return fitting[0], _matched(table, layout, open_table(fitting[0], table.context))


def _matched(images: Table, layout: Layout, labels: Table) -> list[str]:
    """Go by id if both tables have one, since either may have been sorted."""
    name, path, rows = images.file.name, labels.file.where, [row for _, row in labels.rows()]
    if max(map(len, rows), default=3) > 2:
        cause = f"It has several columns, so its labels for {name} are not clear."
        raise rejected(path, cause, "Give it one label in each row.")
    key = next((at for at, it in enumerate(layout.names) if columns.is_id(it)), None)
    ids = [
        line.split(images.separator, (key or 0) + 1)[key or 0 :][:1]
        for number, line in images.lines()
        if number >= layout.first_row
    ]
    at = 0 if columns.is_label(rows[0][0]) else -1
    # pandas calls a column without a name 0, which only the count tells from a label.
    if columns.is_label(rows[0][at]) or (layout.names and len(rows) == len(ids) + 1):
        del rows[0]
    note = f"The labels of {name} are from {labels.file.name}"
    theirs, ours = [row[-1 - at] for row in rows], ["".join(it).strip('" ') for it in ids]
    if key is None or theirs == ours or all(len(row) < 2 for row in rows):
        images.context.notes.append(f"{note}, row by row.")
        return [row[at] for row in rows]
    found = dict(zip(theirs, (row[at] for row in rows), strict=True))
    # An index without a name may have been reset in one table and not in the other.
    if not layout.names[key] or len(found) < len(rows) or not found.keys() >= set(ours):
        cause = f"Its ids do not match those of {name}, so labels cannot be matched to images."
        raise rejected(path, cause, "Give both the same ids, or remove them to match by row.")
    images.context.notes.append(f"{note}, by id.")
    return [found[it] for it in ours]


def _by_split(table: Table, layout: Layout, batch: Batch, split: str) -> dict[str, list[int]]:
    if layout.split is None or split != "train":
        return {split: list(range(len(batch.rows)))}
    name = layout.names[layout.split] if layout.names else ""
    meanings = columns.splits_in(table, name, set(batch.splits)) or {}
    members: dict[str, list[int]] = {}
    for at, value in enumerate(batch.splits):
        if value not in meanings:
            cause = f"Row {batch.rows[at]:,} has {value[:40]!r} where others name their split."
            raise rejected(table.file.where, cause, "Use train, val or test in that column.")
        members.setdefault(meanings[value], []).append(at)
    return members
