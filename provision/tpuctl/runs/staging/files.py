"""Lists and checksums the local files of a dataset."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuctl import units
from tpuctl.config import input_limits
from tpuctl.data import manifest
from tpuctl.data.inspect.files import FileSet, is_hidden
from tpuctl.errors import BadInput
from tpuctl.jobspec.bundle import credentials
from tpuctl.parallel import unlocked_cached_property
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Entry
from tpuctl.protocol.secrets.credentials import is_credential_file
from tpuctl.runs.checksum import crc32c

# Zarr's arrays and PyTorch's sharded checkpoints cannot be read without these.
_HIDDEN_DATA = (".zarray", ".zattrs", ".zgroup", ".zmetadata", ".metadata")
_NEVER_DATA = (".git", ".hg", ".svn", ".cache", ".venv", ".env", ".DS_Store", paths.UNFINISHED)


@dataclass(frozen=True)
class LocalFile:
    name: str
    path: Path
    size: int

    @classmethod
    def at(cls, root: Path, name: str) -> "LocalFile":
        return cls(name, root / name, (root / name).stat().st_size)

    @unlocked_cached_property
    def checksum(self) -> str:
        return crc32c(self.path)

    def equals(self, entry: Entry | None) -> bool:
        return entry is not None and entry.size == self.size and entry.checksum == self.checksum


@contextlib.contextmanager
def disk_errors() -> Iterator[None]:
    """Turn errors of the local disk into BadInput."""
    try:
        yield
    except (OSError, UnicodeEncodeError) as error:
        raise BadInput(
            "Cannot read or write the data's files.",
            cause=f"{error}.",
            remedy="Check the file's name and permissions, and that the disk is not full.",
        ) from error


def list_files(path: Path, *, hidden: bool = False) -> tuple[list[LocalFile], list[str]]:
    """The files to upload from a folder that is not converted, and warnings about the rest."""
    skips = (lambda each: each.name in _NEVER_DATA) if hidden else is_hidden
    if path.is_file():
        root, found = path.parent, [path]
    else:
        root, found = path, list(_walk(path, skips)) if path.is_dir() else []
    files, skipped, credential_files = list[LocalFile](), list[str](), list[str]()
    for each in found:
        name = each.relative_to(root).as_posix()
        is_data = each.is_file() and (each.name in _HIDDEN_DATA or not skips(each))
        if is_data and is_credential_file(each):
            credential_files.append(name)
        elif is_data:
            name.encode()  # An object's name must be UTF-8: better to learn that now.
            files.append(LocalFile.at(root, name))
        elif each.name != ".DS_Store":
            skipped.append(name)
    if not files:
        cause = (
            "The folder has no file to upload."
            if path.exists()
            else "There is no such file or folder."
        )
        remedy = (
            credentials.excluded_warning(credential_files)
            if credential_files
            else "Check the path."
        )
        raise BadInput(f"Cannot push {path}.", cause=cause, remedy=remedy)
    if path.is_dir():
        _manifest_files(FileSet.local(path))
    warning = f"Not uploaded (hidden, or not a regular file): {units.first_few(skipped)}"
    return files, [warning] * bool(skipped) + [
        credentials.excluded_warning(credential_files)
    ] * bool(credential_files)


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


def tfrecords(path: Path, on_unused: Callable[[list[str]], None] | None = None) -> list[LocalFile]:
    """Its shards and their manifest. Empty if it is something else."""
    return tfrecords_in(file_set_of(path), on_unused)


def file_set_of(path: Path) -> FileSet:
    file_set = FileSet.local(path)
    if file_set.only:
        return FileSet(file_set.root, {path.name: file_set.sizes[path.name]}, file_set.open)
    return file_set


def tfrecords_in(
    file_set: FileSet, on_unused: Callable[[list[str]], None] | None
) -> list[LocalFile]:
    if not (names := _manifest_files(file_set)):
        names = file_set.shards(None)
        # Text is sharded under such names too.
        if not any(map(file_set.looks_like_tfrecord, names)):
            return []
        _reject_nested(file_set, names)
    if on_unused and (others := sorted(file_set.sizes.keys() - names)):
        on_unused(others)
    return [LocalFile.at(Path(file_set.root), name) for name in names]


def digest(files: Sequence[LocalFile]) -> str:
    facts = [(file.name, file.size, file.checksum) for file in files]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def _reject_nested(file_set: FileSet, shards: Sequence[str]) -> None:
    """A job looks for the manifest at the top, and would not find one that is further down."""
    folders = {name.rpartition("/")[0] for name in shards}
    if len(folders) == 1 and f"{(folder := folders.pop())}/{manifest.FILE_NAME}" in file_set.sizes:
        raise BadInput(
            f"Cannot tell which data in {file_set.root} is meant.",
            cause=f"It contains a converted dataset in {folder}/.",
            remedy=f"Give {file_set.where(folder)}, or move that folder out to use the rest.",
        )


def _manifest_files(file_set: FileSet) -> list[str]:
    if (declared := file_set.read_manifest()) is None:
        return []
    if missing := [name for name in declared.shards if name not in file_set.sizes]:
        raise BadInput(
            f"{file_set.root} is not a complete dataset.",
            cause=f"It is missing {units.count(len(missing), 'shard')} that its manifest lists, "
            f"such as {missing[0]}.",
            remedy="Copy it again, or make it again with `tpuctl data convert`.",
        )
    return [*declared.shards, manifest.FILE_NAME]
