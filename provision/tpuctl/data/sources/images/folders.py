"""Infers the splits and classes of images from the names of their folders."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tpuctl.data.sources import classes, split_names
from tpuctl.units import first_few

Folder = tuple[str, ...]
_Tree = dict[str, "_Tree"]

# Keras reads only class folders, so people put unlabeled images in one with such a name.
_NO_CLASS = ("unknown", "none", "nolabel", "noclass", "dummy", "mixed")


@dataclass(frozen=True)
class FolderInfo:
    split: str | None = None
    label: str | None = None
    outside: bool = False
    """In no split folder, although there are some. Skipped, as it may be a copy or test data."""


@dataclass(frozen=True)
class FolderLayout:
    places: Mapping[Folder, FolderInfo]
    notes: Sequence[str]
    ambiguity: str | None
    """Why the classes cannot be trusted, unless a table gives them."""


@dataclass(frozen=True)
class _Path:
    """A folder, with the names of splits taken out."""

    folder: Folder
    split: str | None = None
    names: Folder = ()
    before: int = 0
    """How many of the names come before the split's."""
    origin: Folder = ()
    outside: bool = False


def infer_layout(counts: Mapping[Folder, int]) -> FolderLayout:
    root: _Tree = {}
    for folder in counts:
        node = root
        for name in folder:
            node = node.setdefault(name, {})
    paths = [it for it in _walk(root, _Path(())) if it.folder in counts]
    inside = [it for it in paths if not it.outside]
    train = [it for it in inside if it.split in ("train", None)]
    labels, level = _labels(train, counts)
    known = {classes.key(label) for label in labels.values()}
    shared = {name for it in train for name in it.names[:level]}
    for split in ("test", "val"):
        held = [it for it in inside if it.split == split]
        own = _labels(held, counts)[0] if known else {}
        for it in held:
            label = next((name for name in it.names if classes.key(name) in known), None)
            other = own.get(it.folder, "images")
            is_class = _may_name_a_class(other) and other.lower().replace("_", "") not in _NO_CLASS
            is_class &= split_names.parse(other).split != split
            if label or (is_class and other not in shared):
                labels[it.folder] = label or other
    places = {it.folder: FolderInfo(it.split, labels.get(it.folder), it.outside) for it in paths}
    classed = [it for it in train if it.folder in labels]
    return FolderLayout(places, _notes(inside, classed, level), _ambiguity(classed, level))


def _may_name_a_class(name: str) -> bool:
    return not split_names.is_filler(name) and not split_names.parse(name).certain


def _class_folders(node: _Tree) -> set[str]:
    """Return the folders under it that could be classes, past any lone one in between."""
    deeper = _class_folders(*node.values()) if len(node) == 1 else None
    return deeper or set(filter(_may_name_a_class, node))


def _walk(node: _Tree, path: _Path) -> Iterator[_Path]:
    splits = {} if path.outside else _splits_among(node, path.split)
    is_split = "train" in splits.values()
    # cat_train and dog_train are classes too, and so are cat_test and dog_test beside cat and dog.
    rests = {split_names.parse(it).rest for it in splits if splits[it] == "train" or not is_split}
    flat = {name for name, child in node.items() if not _class_folders(child)}
    yield _Path(path.folder, outside=True) if is_split and not path.split else path
    for name, child in node.items():
        folder = (*path.folder, name)
        if name in splits:
            own = split_names.without_split(name) if len(rests) > 1 and all(rests) else ""
            names = (*path.names, own) if own else path.names
            inner = _Path(folder, splits[name], names, len(names), folder)
        # A folder that holds its siblings' classes again is a copy of them, or another split.
        elif path.outside or is_split or len(_class_folders(child) & flat) > 1:
            inner = _Path(folder, outside=True)
        else:
            inner = _Path(folder, path.split, (*path.names, name), path.before, path.origin)
        yield from _walk(child, inner)


def _splits_among(node: _Tree, within: str | None) -> dict[str, str]:
    """Return the folders that are splits. A class may be called train, valid or test_tube."""
    parsed = {name: split_names.parse(name) for name in node}
    named = {name: it.split for name, it in parsed.items() if it.split}
    plain = {it.rest for it in parsed.values() if not it.split}
    # One such pair, as tube and test_tube, may be two classes.
    duplicates = plain & {parsed[name].rest for name in named}
    found = {}
    for name, split in named.items():
        others = [other for other in named if named[other] != split]
        class_folders = _class_folders(node[name])
        is_paired = any(parsed[other].rest == parsed[name].rest for other in others)
        is_paired |= len(duplicates) > 1 and parsed[name].rest in duplicates
        is_like_another = any(
            len(class_folders & _class_folders(child)) > 1
            for other, child in node.items()
            if other != name
        )
        if (
            parsed[name].certain
            or is_paired
            or is_like_another
            or (others and len(class_folders) > 1)
        ):
            found[name] = split
    if within in ("test", "val") and len(set(found.values())) < 2:
        return {name: within for name, split in found.items() if split != "train"}
    flat = [
        name
        for name, child in node.items()
        if name not in found and _may_name_a_class(name) and not _class_folders(child)
    ]
    for name, split in list(found.items()):
        if _class_folders(node[name]) or not (split == "train" or name.lower() == "valid"):
            continue
        is_alone = len(found) == 1 and split != within
        if (flat and (is_alone or within)) or (split == "train" and len(flat) > 1):
            del found[name]
    return found


def _labels(paths: Sequence[_Path], counts: Mapping[Folder, int]) -> tuple[dict[Folder, str], int]:
    """Return each folder's class, and how deep the classes are: train/images/cat is train/cat."""
    level = 0
    while True:
        deeper = [it for it in paths if len(it.names) > level]
        names = {it.names[level] for it in deeper}
        if len(names) > 1 and any(map(_is_not_a_shard_name, names)):
            return {it.folder: it.names[level] for it in deeper}, level
        # Most, not all: a stray picture beside the real top folder must not make it the one class.
        if 2 * sum(counts[it.folder] for it in deeper) <= sum(counts[it.folder] for it in paths):
            break
        paths, level = deeper, level + 1
    only = {
        it.folder: it.names[level - 1]
        for it in paths
        if it.split and level > it.before and _may_name_a_class(it.names[level - 1])
    }
    return only, max(0, level - 1)


def _is_not_a_shard_name(name: str) -> bool:
    """Folders such as images_001 and part2 only keep each folder small."""
    parts = {"part", "batch", "shard", "chunk", "fold"} & set(split_names.words(name))
    is_numbered = any(map(str.isdigit, name))
    # Chars74K calls its classes Sample001 and so on.
    is_filler = split_names.is_filler(name) and split_names.words(name) != ["sample"]
    return not (is_numbered and (parts or is_filler))


def _ambiguity(paths: Sequence[_Path], level: int) -> str | None:
    inner: dict[str, set[str]] = {}
    for it in paths:
        if not (it.split and level >= it.before):
            names = [name for name in it.names[level + 1 :] if _may_name_a_class(name)]
            # Omniglot numbers the folders in each class as character01, character02 and so on.
            if names and (names[0].isdecimal() or not any(map(str.isdigit, names[0]))):
                inner.setdefault(it.names[level], set()).add(names[0])
    common = Counter(name for names in inner.values() for name in names)
    twice = sorted(name for name, count in common.items() if count > 1)
    if len(twice) < 2:
        return None
    outer = [name for name, names in inner.items() if names.intersection(twice)]
    return (
        f"The folders {first_few(outer)} each contain the folders {first_few(twice)}, so it is "
        "unclear which level is the classes, or whether some folders are test data."
    )


def _notes(inside: Sequence[_Path], classed: Sequence[_Path], level: int) -> list[str]:
    origins: dict[str, dict[str, None]] = {}
    for it in inside:
        if it.split:
            origins.setdefault(it.split, {})["/".join(it.origin) + "/"] = None
    said = [f"{split} in {first_few(folders, 2)}" for split, folders in sorted(origins.items())]
    notes = [f"The source's splits: {'; '.join(said)}."] if said else []
    nested = [it for it in classed if any(map(_may_name_a_class, it.names[level + 1 :]))]
    if nested:
        folder, name = "/".join(nested[0].folder), nested[0].names[level]
        notes.append(f"Subfolders belong to their class: {folder}/ is in the class {name!r}.")
    return notes
