"""Detects a source's format from its files' names and content, and calls the reader for it."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tpuctl.data.errors import NotADataSet, rejected
from tpuctl.data.sources import (
    archives,
    arrays,
    cifar,
    decoding,
    file_types,
    idx_files,
    split_names,
    text,
)
from tpuctl.data.sources.files import File
from tpuctl.data.sources.images import file_names
from tpuctl.data.sources.model import NO_LABELS, Dataset, ReadContext
from tpuctl.data.sources.tables import pixel_layout, pixel_tables
from tpuctl.data.sources.tables.reader import number_in, open_table
from tpuctl.errors import BadInput
from tpuctl.protocol.secrets.credentials import is_credential_file

_BINARY = {"idx": idx_files.read, "cifar": cifar.read, "array": arrays.read}
_README_OR_LICENSE = re.compile(r"(readme|licen[cs]e|notice|copying)([._-][\w.]+)?")
_WIDE_ROW = re.compile(r"[0-9](?:[^\w\n]{1,3}[0-9]{1,20}){15}")
_REMEDY = (
    "Give IDX files, CIFAR-10 batches, a CSV of pixels, folders of images, NumPy arrays or text."
)
# With this many, the images are the data, and not illustrations of some other data.
_MANY_IMAGES = 100
# A long text with a few images is an illustrated book.
_FIGURES, _BOOK_BYTES = 10, 20_000
# Enough for an .npz in a .zip, and an end to archives that contain themselves.
_MAX_NESTED = 2

Kinds = defaultdict[str, list[File]]


def unpack(members: list[File], context: ReadContext) -> tuple[list[File], Kinds]:
    """Unpack the archives that the data is in. Return all files, and those to read by kind."""
    kinds = _group_by_kind(members)
    for depth in range(_MAX_NESTED):
        if packed := _archives_to_unpack(kinds):
            into = context.scratch / f"unpacked-{depth}"
            inner = archives.unpack(packed, into, context.byte_limit)
            outer = [file for file in members if file not in packed]
            members, kinds = [*inner, *outer], _group_by_kind(inner)
            # Tables next to an archive label its images, but notes are no part of its text.
            beside = [it for it in outer if kinds["image"] or it.base.endswith(".csv")]
            for kind, found_beside in _group_by_kind(beside).items():
                kinds[kind] += found_beside
    return members, kinds


def _group_by_kind(files: Sequence[File]) -> Kinds:
    """Files that may be text are "unknown" here: looking closer is slow, and seldom needed."""
    kinds: Kinds = defaultdict(list)
    for file in files:
        # A file that the user gave on its own is used, whatever it is called.
        kinds["junk" if file.is_junk and len(files) > 1 else _kind(file)].append(file)
    return kinds


def _archives_to_unpack(kinds: Kinds) -> list[File]:
    """Return the archives that the data is in, if there is no other data beside them."""
    found = kinds["archive"]
    if any(kinds[kind] for kind in _BINARY) or len(kinds["image"]) > 1:
        return []
    if len(found) > 1:
        is_split = any(split_names.of_file(it) == "train" for it in found)
        return found if is_split or all(it.base.endswith(".npz") for it in found) else []
    return found if found and _size(found) > _size(kinds["unknown"]) else []


def read(kinds: Kinds, context: ReadContext) -> Dataset:
    images = kinds["image"]
    others = [file for kind in ("unknown", "unsupported", "array") for file in kinds[kind]]
    in_classes = len({file.name.rpartition("/")[0] for file in images}) > 1
    are_many = in_classes or len(images) >= _MANY_IMAGES
    # An array of one dimension next to images can only be their labels.
    if kinds["array"] and len(images) > 1:
        are_many |= all(b",), }" in file.head() for file in kinds["array"])
    for kind, reader in _BINARY.items():
        if kinds[kind] and not (are_many and len(images) > len(kinds[kind])):
            return reader(kinds[kind], context)
    # Pictures in a README are few, and may well be in two folders.
    if len(images) < _MANY_IMAGES:
        stems = {file_names.stem(file.parts[-1]) for file in images}
        for file in kinds["unknown"]:
            is_sidecar = len(images) > 1 and file_names.stem(file.base.rpartition(".")[0]) in stems
            kinds["sidecar" if is_sidecar else _text_kind(file, stems, context)].append(file)
    if kinds["pixels"] and not (in_classes and len(images) > 2 * len(kinds["pixels"])):
        return pixel_tables.read(kinds["pixels"], kinds["table"] + kinds["text"], context)
    is_illustrated = 0 < len(images) < _FIGURES and _size(kinds["text"]) > _BOOK_BYTES
    if (are_many or len(images) > len(kinds["text"])) and not is_illustrated:
        from tpuctl.data.sources.images import image_files

        return image_files.read(images, others, context)
    if kinds["records"]:
        raise rejected(
            context.source, "It is already in TFRecord format.", "Pass it directly to --data."
        )
    if len(kinds["archive"]) > 1 or (kinds["archive"] and not kinds["text"]):
        cause = f"It contains archives, such as {kinds['archive'][0].name}."
        raise rejected(context.source, cause, "Give one of them, or unpack them into one folder.")
    # Notes beside a dataset of another kind are not the data.
    data = [
        file
        for kind in ("table", "structured", "unsupported", "binary")
        for file in kinds[kind]
        if file_types.by_name(file) != file_types.DOCUMENT
    ]
    if kinds["text"] and (not data or _size(kinds["text"]) >= _size(data)):
        return text.read(kinds["text"], context)
    if len(kinds["readme"]) == 1 and context.source.is_file():
        return text.read(kinds["readme"], context)
    if kinds["credential"]:
        cause = f"{kinds['credential'][0].name} contains credentials."
        raise rejected(context.source, cause, "Export a key or token, and pass --secret NAME.")
    raise _unsupported(data or kinds["unsupported"], kinds, context)


def _unsupported(files: Sequence[File], kinds: Kinds, context: ReadContext) -> BadInput:
    problem = f"Cannot convert {context.source}."
    if not files or (file := max(files, key=lambda it: _size([it]))) in kinds["binary"]:
        return NotADataSet(
            problem, cause="No data in a supported format was found.", remedy=_REMEDY
        )
    if file.base.endswith(file_types.UNSUPPORTED_IMAGES):
        cause = f"{file.name} is an image in a format that is not supported."
        return NotADataSet(problem, cause=cause, remedy="Save the images as PNG or JPEG.")
    remedy = f"{_REMEDY} To train on text from it, save only that text in a .txt file."
    if file in kinds["table"]:
        cause = f"{file.name} is a table, but its rows are not pixels and name no image files."
        if not file.base.endswith((".csv", ".tsv")):
            remedy = "To train on all of it as text, add `data convert --label-column none`."
    else:
        what = file_types.by_name(file) or file_types.by_content(decoding.head(file, context))
        cause = f"{file.name} is {what}, which is not supported."
    return NotADataSet(problem, cause=cause, remedy=remedy)


def _size(files: Sequence[File]) -> int:
    return sum(file.size for file in files)


def _kind(file: File) -> str:
    name = file.name.rpartition("/")[2].lower()
    # Names count too, so that a damaged file is reported and not skipped as something else.
    if name.endswith(file_types.IMAGES):
        return "image"
    if file_types.by_name(file) or file.base.endswith(file_types.UNSUPPORTED_IMAGES):
        return "unsupported"
    if re.search(r"\.tfrec|-\d{5}-of-\d{5}", name):
        return "records"
    head = file.head()
    if file_types.IMAGE_MAGIC.match(head):
        return "image"
    if archives.is_archive(head):
        return "archive"
    if head.startswith(arrays.MAGIC) or name.endswith(".npy"):
        return "array"
    is_idx = head.startswith(idx_files.MAGIC) and head[3:4] in (b"\x01", b"\x03", b"\x04")
    if cifar.is_batch(file, head) and not (is_idx and "batch" not in name):
        return "cifar"
    if is_idx or re.search(r"idx\d-ubyte", name):
        return "idx"
    return "readme" if _README_OR_LICENSE.fullmatch(name) else "unknown"


def _text_kind(file: File, images: set[str], context: ReadContext) -> str:
    is_table = file.base.endswith((".csv", ".tsv"))
    if not (is_table or file.base.endswith(".txt") or decoding.detect(file, context)):
        return "binary"
    start = decoding.head(file, context)
    what = file_types.TABLE if is_table else file_types.by_content(start)
    if file.base.endswith((".md", ".rst", ".tex")):
        what = None
    if what in (file_types.TABLE, None) and (what or _WIDE_ROW.search(start)):
        table = open_table(file, context)
        ends = {cell for _, row in table.head for cell in row[:2] + row[-2:]}
        lists_images = any(file_names.stem(it) in images for it in ends if number_in(it) is None)
        if pixel_layout.has_pixels(table) and not lists_images:
            return "pixels"
    if is_credential_file(file.path):
        return "credential"
    if what == file_types.TABLE and not (is_table or images) and context.label_column == NO_LABELS:
        return "text"
    return {file_types.TABLE: "table", None: "text"}.get(what, "structured")
