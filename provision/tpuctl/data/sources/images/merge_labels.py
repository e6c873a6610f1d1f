"""Merges the labels from tables with those from folder names, and reports conflicts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tpuctl.data.errors import rejected
from tpuctl.data.sources import classes
from tpuctl.data.sources.files import File
from tpuctl.data.sources.images.label_columns import LABEL_COLUMN_HINT, Labels
from tpuctl.data.sources.images.label_tables import Listing
from tpuctl.data.sources.model import ReadContext
from tpuctl.units import first_few

_MIN_PLACEHOLDER_ROWS = 10
_TABLE_OR_FOLDERS = (
    "To use the table, name its column with `data convert --label-column`. "
    "To use the folder names, add `--label-column none`."
)


@dataclass
class ImageLabels:
    splits: list[str | None]
    labels: list[str | None]
    outside: list[bool]
    names: dict[int, str] = field(default_factory=dict)
    """The name of each class number, if a table has both."""
    tables: list[File] = field(default_factory=list)


def merge(result: ImageLabels, listings: Sequence[Listing], context: ReadContext) -> bool:
    """Return whether tables took the place of the folders' names."""
    folder_labels, spellings = list(result.labels), dict[str, str]()
    usable, overrule = list[tuple[Listing, Labels]](), False
    learned = {it.labels.column for it in listings if it.labels and _trains(it, result)}
    for listing in listings:
        needed = any(not folder_labels[at] and not result.outside[at] for at in listing.images)
        labels, trains = listing.labels, _trains(listing, result)
        # A competition's test.csv is not expected to have labels.
        is_test = all(result.splits[at] in ("test", "unlabelled") for at in listing.images)
        if labels and not trains and _is_placeholder(labels, learned):
            context.notes.append(f"{listing.file.name} has no real labels, so it was skipped.")
        elif labels and (agreed := _agreement(listing, labels, folder_labels)) is not None:
            spellings |= agreed
            if needed or labels.certain:
                usable.append((listing, labels))
        elif labels and len(set(labels.values)) == 1 and not context.label_column:
            continue  # What all the class folders have in common is no class.
        elif labels and labels.certain:
            _require_other_names(listing, labels, folder_labels, context)
            overrule = True
            usable.append((listing, labels))
        elif labels and trains and not labels.left_out:
            cause = f"The classes could be its {labels.column}, or the folder names."
            raise rejected(listing.file.where, cause, _TABLE_OR_FOLDERS)
        elif listing.problem and (context.label_column or (needed and not is_test)):
            raise listing.problem
    if overrule:
        result.labels, spellings = [None] * len(folder_labels), {}
        context.notes.append("The classes are from a table, not from the folder names.")
    given: dict[int, Listing] = {}
    for listing, labels in usable:
        _apply(result, listing, labels, spellings, given)
    _describe(usable, [it for it in listings if it.labels or it.problem], context)
    return overrule


def _trains(listing: Listing, result: ImageLabels) -> bool:
    return any(result.splits[at] in ("train", None) for at in listing.images)


def _is_placeholder(labels: Labels, learned: set[str]) -> bool:
    """A competition's test.csv has other facts about each image, or one label for them all."""
    is_constant = len(set(labels.values)) == 1 and len(labels.values) >= _MIN_PLACEHOLDER_ROWS
    return is_constant or bool(learned and not labels.certain and labels.column not in learned)


def _agreement(
    listing: Listing, labels: Labels, folder_labels: Sequence[str | None]
) -> dict[str, str] | None:
    """Return the folder's name for each label, or None if the two sort the images differently."""
    pairs = set(zip(labels.values, (folder_labels[at] for at in listing.images), strict=True))
    keyed = {(classes.key(label), folder) for label, folder in pairs if label and folder}
    spelled = dict(keyed)
    is_one_to_one = len(keyed) == len(spelled) == len(set(spelled.values()))
    folders = {classes.key(folder) for folder in spelled.values()}
    is_swapped = folders == spelled.keys() and any(classes.key(b) != a for a, b in keyed)
    return spelled if is_one_to_one and not is_swapped else None


def _require_other_names(
    listing: Listing, labels: Labels, folder_labels: Sequence[str | None], context: ReadContext
) -> None:
    names = {classes.key(it) for it in set(folder_labels) if it}
    if context.label_column or not names & {classes.key(it) for it in set(labels.values)}:
        return
    for at, label in zip(listing.images, labels.values, strict=True):
        if label and (folder := folder_labels[at]) and classes.key(label) != classes.key(folder):
            cause = f"It gives the label {label!r} to an image in the class folder {folder!r}."
            raise rejected(listing.file.where, cause, _TABLE_OR_FOLDERS)


def _apply(
    result: ImageLabels,
    listing: Listing,
    labels: Labels,
    spellings: dict[str, str],
    given: dict[int, Listing],
) -> None:
    if not spellings:
        result.names |= labels.names
    if listing.file not in result.tables:
        result.tables.append(listing.file)
    spelled = {it: spellings.get(classes.key(it), it) for it in set(labels.values) if it}
    for at, value in zip(listing.images, labels.values, strict=True):
        if label := spelled.get(value):
            earlier = result.labels[at]
            if at in given and earlier and classes.key(earlier) != classes.key(label):
                cause = (
                    f"It has {label!r} for an image that {given[at].file.name} has as {earlier!r}."
                )
                raise rejected(
                    listing.file.where, cause, f"Remove one of the two tables. {LABEL_COLUMN_HINT}"
                )
            result.labels[at], given[at] = label, listing


def _describe(
    usable: Sequence[tuple[Listing, Labels]], listings: Sequence[Listing], context: ReadContext
) -> None:
    if usable:
        origins = first_few(f"{labels.column} of {listing.file.name}" for listing, labels in usable)
        context.notes.append(f"Labels are from {origins}.")
    if left_out := {name: None for _, labels in usable for name in labels.left_out}:
        context.notes.append(f"Unused columns: {first_few(left_out, 10)}.")
    for listing, _ in usable:
        if listing.missing:
            context.notes.append(
                f"Rows of {listing.file.name} whose image is missing: "
                f"{len(listing.missing):,}, such as {listing.missing[0]!r}."
            )
    used = {listing.file for listing, _ in usable}
    if unused := [it.file.name for it in listings if it.file not in used]:
        context.notes.append(
            f"No labels were taken from {first_few(unused)}. "
            "To take them, name the column with `data convert --label-column`."
        )
