"""Packs a job's folders into one archive. The same files always give the same name."""

import contextlib
import gzip
import hashlib
import io
import os
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from tpuctl import units
from tpuctl.errors import BadInput
from tpuctl.runs.ignore import Rules

MAX_BYTES = 250_000_000
RUNS_FOLDER = "tpuctl-runs"

_NEVER = {".git", ".env", ".DS_Store", "__pycache__", RUNS_FOLDER}


@dataclass(frozen=True)
class Member:
    source: Path | bytes
    digest: str
    executable: bool = False
    link: str | None = None


@dataclass(frozen=True)
class Bundle:
    members: Mapping[str, Member]
    size: int

    @classmethod
    def of(
        cls, folders: Mapping[str, Path], extra_files: Mapping[str, bytes] | None = None
    ) -> "Bundle":
        """An extra file takes the place of a folder's file of the same name."""
        extra = extra_files or {}
        try:
            found = {name: at for name, at in _gather(folders).items() if name not in extra}
            sizes = {name: path.stat().st_size for name, (path, _) in found.items()}
            sizes |= {name: len(content) for name, content in extra.items()}
            _check_size(sizes)
            members = {
                name: _member(*found[name]) if name in found else _extra_member(extra[name])
                for name in sorted(sizes)
            }
        except (OSError, UnicodeError) as error:
            raise BadInput(
                "Cannot pack the job's files.",
                cause=f"{error}.",
                remedy="Mend the file, or list it in .tpuctlignore.",
            ) from error
        return cls(members, sum(sizes.values()))

    @property
    def digest(self) -> str:
        return self._digest("", list(self.members))

    def setup_key(self, setup: str) -> str:
        """Changes with the setup text, and with any file or folder that it names."""
        named = {PurePosixPath(word) for word in re.findall(r"[\w./-]+", setup)}
        paths = {name: PurePosixPath(name) for name in self.members}
        return self._digest(setup, [n for n, p in paths.items() if named & {p, *p.parents}])

    def write(self, file: Path) -> None:
        with (
            gzip.GzipFile(file, "wb", compresslevel=3, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w") as archive,
        ):
            for name, member in self.members.items():
                entry = tarfile.TarInfo(name)
                entry.mode = 0o755 if member.executable else 0o644
                if member.link is not None:
                    entry.type, entry.linkname = tarfile.SYMTYPE, member.link
                    archive.addfile(entry)
                    continue
                if isinstance(member.source, bytes):
                    entry.size = len(member.source)
                    archive.addfile(entry, io.BytesIO(member.source))
                    continue
                with _unchanged(member.source, member.digest) as content:
                    status = os.fstat(content.fileno())
                    entry.size, entry.mtime = status.st_size, int(status.st_mtime)
                    archive.addfile(entry, content)

    def _digest(self, text: str, names: Sequence[str]) -> str:
        facts = [(n, self.members[n].digest, self.members[n].executable) for n in names]
        return hashlib.sha256(ascii((text, facts)).encode()).hexdigest()[:24]


def _gather(folders: Mapping[str, Path]) -> dict[str, tuple[Path, Path]]:
    """Each file and the folder that it came from, by its name in the archive."""
    found: dict[str, tuple[Path, Path]] = {}
    for place, folder in folders.items():
        for path in _walk(folder, Rules.above(folder)):
            name = PurePosixPath(place, path.relative_to(folder))
            rival = folders.get(name.parts[0])
            if not place and rival and rival.resolve() != (folder / name.parts[0]).resolve():
                raise BadInput(
                    "Cannot pack the job's files.",
                    cause=f"{rival} and {folder / name.parts[0]} would both be {name.parts[0]}.",
                    remedy="Rename one, or list the second in .tpuctlignore.",
                )
            # A link to an included folder gives way to the folder itself.
            if place or not rival:
                found[name.as_posix()] = (path, folder)
    return found


def _walk(folder: Path, above: Rules) -> Iterator[Path]:
    rules = above.entering(folder)
    for path in folder.iterdir():
        is_folder = path.is_dir() and not path.is_symlink()
        if path.name in _NEVER or rules.ignore(path, is_folder=is_folder):
            continue
        if not is_folder:
            yield from [path] if path.is_file() or path.is_dir() else []
        elif not (path / "pyvenv.cfg").exists() and not (path / "conda-meta").exists():
            yield from _walk(path, rules)


@contextlib.contextmanager
def _unchanged(source: Path, digest: str) -> Iterator[BinaryIO]:
    """Other content under the old digest would be run again whenever that digest came back."""
    changed = BadInput(
        "Cannot pack the job's files.",
        cause=f"{source} changed while they were being packed.",
        remedy="Try again. If a program keeps writing it, list it in .tpuctlignore.",
    )
    if not source.is_file():
        raise changed
    with source.open("rb") as content:
        yield content
        content.seek(0)
        if hashlib.file_digest(content, "sha256").hexdigest() != digest:
            raise changed


def _member(path: Path, root: Path) -> Member:
    if path.is_symlink() and path.resolve().is_relative_to(root.resolve()):
        link = os.path.relpath(path.resolve(), path.parent.resolve())
        return Member(path, link, link=link)
    if path.is_dir():
        raise BadInput(
            "Cannot pack the job's files.",
            cause=f"{path} is a link to a folder outside the job.",
            remedy="List the link in .tpuctlignore, and if need be the folder under `include`.",
        )
    with path.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    return Member(path, digest, executable=bool(path.stat().st_mode & 0o100))


def _extra_member(content: bytes) -> Member:
    is_program = content.startswith((b"#!", b"\x7fELF"))
    return Member(content, hashlib.sha256(content).hexdigest(), executable=is_program)


def _check_size(sizes: Mapping[str, int]) -> None:
    if (total := sum(sizes.values())) > MAX_BYTES:
        biggest = sorted(sizes, key=lambda name: -sizes[name])[:5]
        raise BadInput(
            f"The job's files come to {units.size(total)}; the limit is {units.size(MAX_BYTES)}.",
            cause="The biggest: "
            + ", ".join(f"{n} ({units.size(sizes[n])})" for n in biggest)
            + ".",
            remedy="List what the job does not need in .tpuctlignore, and keep data in a bucket.",
        )
