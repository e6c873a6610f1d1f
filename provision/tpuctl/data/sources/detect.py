"""Tells what a source is from its content, and has the right reader read it."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tpuctl.data.sources import (
    archives,
    arrays,
    cifar,
    decoding,
    idx_files,
    image_folders,
    pictures,
    table,
    table_layout,
    text,
)
from tpuctl.data.sources.files import File, unreadable
from tpuctl.data.sources.model import Found, Reading
from tpuctl.protocol.credentials import is_credential_file

_READERS = {"idx": idx_files.read, "cifar": cifar.read, "array": arrays.read, "pixels": table.read}
_PAPERWORK = re.compile(r"(readme|licen[cs]e|notice|copying)(\.\w+)?", re.IGNORECASE)
_REMEDY = (
    "Give IDX files, CIFAR-10 batches, a CSV of pixels, folders of images, NumPy arrays or text."
)

Kinds = defaultdict[str, list[File]]


def sort(files: Sequence[File]) -> Kinds:
    kinds: Kinds = defaultdict(list)
    for file in files:
        # A file that was named on its own is meant, whatever it is called.
        kinds["litter" if file.is_litter and len(files) > 1 else _kind(file)].append(file)
    return kinds


def packed(kinds: Kinds) -> File | None:
    """Return the archive that the data is in, if there is no other data beside it."""
    if len(kinds["archive"]) != 1 or any(kinds[kind] for kind in (*_READERS, "image")):
        return None
    archive = kinds["archive"][0]
    prose = sum(file.path.stat().st_size for file in kinds["text"])
    return archive if archive.path.stat().st_size > prose else None


def read(kinds: Kinds, reading: Reading) -> Found:
    images = kinds["image"]
    in_classes = len({file.name.rpartition("/")[0] for file in images}) > 1
    for kind, reader in _READERS.items():
        if kinds[kind] and not (in_classes and len(images) > len(kinds[kind])):
            return reader(kinds[kind], reading)
    if in_classes or len(images) > len(kinds["text"]):
        return image_folders.read(images, kinds["table"], reading)
    if kinds["records"]:
        raise unreadable(reading.source, "It is TFRecords already.", "Use it as it is.")
    if len(kinds["archive"]) > 1 or (kinds["archive"] and not kinds["text"]):
        cause = f"It holds archives such as {kinds['archive'][0].name}."
        raise unreadable(reading.source, cause, "Give one of them, or unpack them into one folder.")
    if kinds["text"]:
        return text.read(kinds["text"], reading)
    if kinds["table"]:
        return table.read(kinds["table"], reading)
    if len(kinds["paperwork"]) == 1 and reading.source.is_file():
        return text.read(kinds["paperwork"], reading)
    if kinds["credential"]:
        cause = f"{kinds['credential'][0].name} holds credentials."
        raise unreadable(reading.source, cause, "Export a key or token, and pass --secret NAME.")
    raise unreadable(reading.source, "It holds no data of a known kind.", _REMEDY)


def _kind(file: File) -> str:
    name = file.name.rpartition("/")[2].lower()
    # Names count too, so that a damaged file is reported and not skipped as something else.
    if name.endswith(pictures.SUFFIXES):
        return "image"
    if re.search(r"\.tfrec|-\d{5}-of-\d{5}", name):
        return "records"
    head = file.head()
    if pictures.MAGIC.match(head):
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
    if name.endswith((".xml", ".json", ".html", ".pdf")) or head.startswith(b"%PDF"):
        return "other"
    if (start := decoding.preview(file.head(1 << 16))) is None and not name.endswith(".txt"):
        return "table" if name.endswith(".csv") else "other"
    if start and table_layout.has_pixels(start):
        return "pixels"
    if name.removesuffix(".gz").endswith((".csv", ".tsv")):
        return "table"
    if is_credential_file(file.path):
        return "credential"
    return "paperwork" if _PAPERWORK.fullmatch(name) else "text"
