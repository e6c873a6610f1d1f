"""The local files of a data set, on their way to a bucket."""

import base64
import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import google_crc32c

from tpuctl import units
from tpuctl.config import input_limits
from tpuctl.data import manifest
from tpuctl.data.inspect.files import FileSet, is_hidden
from tpuctl.errors import BadInput
from tpuctl.jobspec.bundle import credentials
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Entry
from tpuctl.protocol.secrets.credentials import is_credential_file

# Zarr's arrays and PyTorch's sharded checkpoints cannot be read without these.
_HIDDEN_DATA = (".zarray", ".zattrs", ".zgroup", ".zmetadata", ".metadata")
_LITTER = (".git", ".hg", ".svn", ".cache", ".venv", ".env", ".DS_Store", paths.UNFINISHED)


@dataclass(frozen=True)
class LocalFile:
    name: str
    path: Path
    size: int

    @classmethod
    def at(cls, root: Path, name: str) -> "LocalFile":
        return cls(name, root / name, (root / name).stat().st_size)

    @cached_property
    def checksum(self) -> str:
        """CRC32C, as Cloud Storage spells it."""
        crc = 0
        with self.path.open("rb") as file:
            while piece := file.read(1 << 20):
                crc = google_crc32c.extend(crc, piece)
        return base64.b64encode(crc.to_bytes(4)).decode()

    def equals(self, entry: Entry | None) -> bool:
        return entry is not None and entry.size == self.size and entry.checksum == self.checksum


@contextlib.contextmanager
def on_disk() -> Iterator[None]:
    """Explains the errors of the local disk."""
    try:
        yield
    except (OSError, UnicodeEncodeError) as error:
        raise BadInput(
            "Cannot read or write the data's files.",
            cause=f"{error}.",
            remedy="Check the file's name and permissions, and that the disk is not full.",
        ) from error


def everything(path: Path, *, hidden: bool = False) -> tuple[list[LocalFile], list[str]]:
    """What is sent of a folder that goes as it is, and a warning for what is not."""
    skips = (lambda each: each.name in _LITTER) if hidden else is_hidden
    if path.is_file():
        root, found = path.parent, [path]
    else:
        root, found = path, list(_walk(path, skips)) if path.is_dir() else []
    files, left, keys = list[LocalFile](), list[str](), list[str]()
    for each in found:
        name = each.relative_to(root).as_posix()
        is_data = each.is_file() and (each.name in _HIDDEN_DATA or not skips(each))
        if is_data and is_credential_file(each):
            keys.append(name)
        elif is_data:
            name.encode()  # An object's name must be UTF-8: better to learn that now.
            files.append(LocalFile.at(root, name))
        elif each.name != ".DS_Store":
            left.append(name)
    if not files:
        cause = "It has no file to send." if path.exists() else "There is no such file or folder."
        remedy = credentials.excluded_warning(keys) if keys else "Check the path."
        raise BadInput(f"Cannot push {path}.", cause=cause, remedy=remedy)
    if path.is_dir():
        _promised(FileSet.local(path))
    warning = f"Left out {units.count(len(left), 'name')} (hidden, or no plain file): " + ", ".join(
        left[:5] + ["..."] * (len(left) > 5)
    )
    return files, [warning] * bool(left) + [credentials.excluded_warning(keys)] * bool(keys)


def _walk(
    folder: Path, skips: Callable[[Path], bool], above: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Its files, and the folders that are not entered: hidden ones, and links that lead back."""
    input_limits.require_depth(folder, len(above))
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        enters = path.is_dir() and not skips(path)
        if enters and not any(each.is_relative_to(path.resolve()) for each in above):
            yield from _walk(path, skips, above)
        else:
            yield path


def tfrecords(path: Path, on_others: Callable[[list[str]], None] | None = None) -> list[LocalFile]:
    """Its shards and their manifest. Empty if it is something else."""
    return records_on(file_set_of(path), on_others)


def file_set_of(path: Path) -> FileSet:
    file_set = FileSet.local(path)
    if file_set.only:
        return FileSet(file_set.root, {path.name: file_set.sizes[path.name]}, file_set.open)
    return file_set


def records_on(file_set: FileSet, on_others: Callable[[list[str]], None] | None) -> list[LocalFile]:
    if not (names := _promised(file_set)):
        names = file_set.shards(None)
        # Text is sharded under such names too.
        if not any(map(file_set.looks_like_tfrecord, names)):
            return []
        _refuse_nested(file_set, names)
    if on_others and (others := sorted(file_set.sizes.keys() - names)):
        on_others(others)
    return [LocalFile.at(Path(file_set.root), name) for name in names]


def digest(files: Sequence[LocalFile]) -> str:
    facts = [(file.name, file.size, file.checksum) for file in files]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def _refuse_nested(file_set: FileSet, shards: Sequence[str]) -> None:
    """A job looks for the manifest at the top, and would not find one that is further down."""
    folders = {name.rpartition("/")[0] for name in shards}
    if len(folders) == 1 and f"{(folder := folders.pop())}/{manifest.FILE_NAME}" in file_set.sizes:
        raise BadInput(
            f"Cannot tell which data in {file_set.root} is meant.",
            cause=f"It holds a converted data set in {folder}/.",
            remedy=f"Give {file_set.where(folder)}, or move that folder out to use the rest.",
        )


def _promised(file_set: FileSet) -> list[str]:
    if (declared := file_set.read_manifest()) is None:
        return []
    if missing := [name for name in declared.shards if name not in file_set.sizes]:
        raise BadInput(
            f"{file_set.root} is not a whole data set.",
            cause=f"It lacks {units.count(len(missing), 'shard')} that its manifest names, "
            f"such as {missing[0]}.",
            remedy="Copy it again, or make it again with `tpuctl data convert`.",
        )
    return [*declared.shards, manifest.FILE_NAME]
