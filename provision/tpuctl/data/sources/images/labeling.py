"""Gives each image its split and label, from its folders, a table, or its file name."""

import re
from collections import Counter
from collections.abc import Sequence

from tpuctl.data.errors import rejected
from tpuctl.data.sources import classes, split_names
from tpuctl.data.sources.files import File
from tpuctl.data.sources.images import file_names, folders, label_tables, merge_labels
from tpuctl.data.sources.images.label_tables import Listing
from tpuctl.data.sources.images.merge_labels import ImageLabels
from tpuctl.data.sources.model import NO_LABELS, ReadContext
from tpuctl.data.sources.tables.reader import open_table
from tpuctl.errors import BadInput
from tpuctl.units import first_few

ABOUT_LABELS = re.compile(r"label|annot|class|truth|target|metadata|split|^y(\b|_)")
# If two sources disagree on an image's split, the higher rank wins, so it is not trained on.
_RANK = {None: 0, "train": 1, "unlabelled": 2, "val": 3, "test": 4}


def label(images: Sequence[File], tables: Sequence[File], context: ReadContext) -> ImageLabels:
    index = file_names.Index(images)
    homes = [tuple(parts[:-1]) for parts in index.parts]
    layout = folders.infer_layout(Counter(homes))
    places = [layout.places[home] for home in homes]
    result = ImageLabels(
        [it.split for it in places], [it.label for it in places], [it.outside for it in places]
    )
    known = {
        classes.key(it.label)
        for it in layout.places.values()
        if it.label and it.split in ("train", None)
    }
    listings = _listings(tables, index, places, known, context)
    wanted = context.label_column
    if wanted not in (None, NO_LABELS) and not any(it.labels or it.problem for it in listings):
        cause = f"No table that lists its images has the column {wanted!r}."
        raise rejected(context.source, cause, "Check --label-column.")
    context.notes.extend(layout.notes)
    _split_by_tables(result, listings, context)
    if not merge_labels.merge(result, listings, context) and layout.ambiguity:
        remedy = (
            "If the outer folders are splits, call them train, val and test. If they are classes, "
            "move them into a folder called train. If the inner ones are the classes, add a CSV "
            "with the columns file and label."
        )
        raise rejected(context.source, layout.ambiguity, remedy)
    _use_file_names(result, [parts[-1] for parts in index.parts], context)
    return result


def _listings(
    tables: Sequence[File],
    index: file_names.Index,
    places: Sequence[folders.FolderInfo],
    known: set[str],
    context: ReadContext,
) -> list[Listing]:
    found = []
    for file in tables if context.label_column != NO_LABELS else ():
        try:
            found.append(label_tables.read(open_table(file, context), index, places, known))
        except BadInput as error:
            # Class folders need no table, so a stray settings file must not stop them.
            is_needed = file.base.endswith(".csv") or ABOUT_LABELS.search(file.base)
            if not known or is_needed or split_names.parse(file.base).split:
                raise
            context.notes.append(f"{file.name} was not read. {error.cause}")
    return [listing for listing in found if listing]


def _split_by_tables(
    result: ImageLabels, listings: Sequence[Listing], context: ReadContext
) -> None:
    for listing in listings:
        for image, split in zip(listing.images, listing.splits, strict=True):
            if _RANK[split] > _RANK[result.splits[image]]:
                result.splits[image], result.outside[image] = split, False
                if listing.file not in result.tables:
                    result.tables.append(listing.file)
    moved = [file.name for file in result.tables]
    train, test = (
        {
            at
            for it in listings
            for at, own in zip(it.images, it.splits, strict=True)
            if own == split
        }
        for split in ("train", "test")
    )
    if len(train & test) * 10 > len(train):
        cause = f"{first_few(moved)} list {len(train & test):,} images as both train and test."
        raise rejected(context.source, cause, "Keep the lists of one split or fold only.")
    if moved:
        context.notes.append(f"Splits are from {first_few(moved)}.")
    if any("train" in it.splits for it in listings if it.file.name in moved):
        result.outside = [
            outside or not split
            for outside, split in zip(result.outside, result.splits, strict=True)
        ]


def _use_file_names(result: ImageLabels, shown: Sequence[str], context: ReadContext) -> None:
    names = shown
    if not any(result.splits):
        splits = [_split_in(name) for name in names]
        if "train" in splits and {"test", "val"} & set(splits):
            result.splits, result.outside = splits, [not it for it in splits]
            context.notes.append("Splits are from the file names.")
            names = [split_names.without_split(name) for name in names]
        elif len(names) / 20 <= len(held := _only_tests(names, splits)) <= len(names) / 2:
            # Fewer are strays such as test.png, and more are a class.
            result.splits = ["test" if at in held else None for at in range(len(names))]
            context.notes.append(f"Images named like {names[min(held)]} are the test split.")
    train = [
        at
        for at, split in enumerate(result.splits)
        if split in ("train", None) and not result.outside[at]
    ]
    if context.label_column == NO_LABELS:
        return
    known = {label for at in train if (label := result.labels[at])}
    # Beside class folders, the test images are often in one folder, named after their classes.
    bare = [
        at for at, it in enumerate(result.labels) if not it and (result.splits[at] or not known)
    ]
    if not known:
        known = set(file_names.classes_in([names[at] for at in train]) or ())
    keys = set(map(classes.key, known))
    for at in (named := [it for it in bare if classes.key(file_names.prefix(names[it])) in keys]):
        result.labels[at] = file_names.prefix(names[at])
    if named:
        context.notes.append(f"Labels are from the file names, as in {shown[named[0]]}.")


def _only_tests(names: Sequence[str], splits: Sequence[str | None]) -> set[int]:
    """Return the images named like test_1.png, and not like test_tube_1.png."""
    return {
        at for at, it in enumerate(splits) if it == "test" and split_names.parse(names[at]).certain
    }


def _split_in(name: str) -> str | None:
    return split_names.parse(name).split if re.search(r"(?i)tr|te|val", name) else None
