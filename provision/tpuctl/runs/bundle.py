"""Packs a job's folders into one archive. The same files always give the same name."""

import gzip
import hashlib
import os
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from tpuctl import units
from tpuctl.errors import BadInput
from tpuctl.settings import decode_text

MAX_BYTES = 250_000_000
RUNS_FOLDER = "tpuctl-runs"

_NEVER = {".git", ".env", ".DS_Store", "__pycache__", RUNS_FOLDER}
_IGNORE_FILES = (".gitignore", ".tpuctlignore")


@dataclass(frozen=True)
class Member:
    source: Path
    digest: str
    executable: bool = False
    link: str | None = None


@dataclass(frozen=True)
class Bundle:
    members: Mapping[str, Member]
    size: int

    @classmethod
    def of(cls, folders: Mapping[str, Path]) -> "Bundle":
        try:
            found = {
                PurePosixPath(place, path.relative_to(folder)).as_posix(): (path, folder)
                for place, folder in folders.items()
                for path in _walk(folder, ())
            }
            sizes = {name: path.stat().st_size for name, (path, _) in found.items()}
            _check_size(sizes)
            members = {name: _member(*found[name]) for name in sorted(found)}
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
                with member.source.open("rb") as content:
                    status = os.fstat(content.fileno())
                    entry.size, entry.mtime = status.st_size, int(status.st_mtime)
                    archive.addfile(entry, content)

    def _digest(self, text: str, names: Sequence[str]) -> str:
        facts = [(n, self.members[n].digest, self.members[n].executable) for n in names]
        return hashlib.sha256(ascii((text, facts)).encode()).hexdigest()[:24]


def _walk(folder: Path, rules: tuple[tuple[Path, GitIgnoreSpec], ...]) -> Iterator[Path]:
    for file in (folder / name for name in _IGNORE_FILES):
        if file.is_file():
            rules += ((folder, GitIgnoreSpec.from_lines(_lines(file))),)
    for path in folder.iterdir():
        is_folder = path.is_dir() and not path.is_symlink()
        if path.name in _NEVER or _ignored(path, rules, is_folder=is_folder):
            continue
        if not is_folder:
            yield from [path] if path.is_file() or path.is_dir() else []
        elif not (path / "pyvenv.cfg").exists() and not (path / "conda-meta").exists():
            yield from _walk(path, rules)


def _lines(file: Path) -> list[str]:
    data = file.read_bytes()
    try:
        return decode_text(data).splitlines()
    except UnicodeError:
        return data.decode("latin-1").splitlines()


def _ignored(path: Path, rules: Sequence[tuple[Path, GitIgnoreSpec]], *, is_folder: bool) -> bool:
    # As in git, the nearest file that has an opinion decides.
    for base, spec in reversed(rules):
        name = path.relative_to(base).as_posix() + ("/" if is_folder else "")
        if (verdict := spec.check_file(name).include) is not None:
            return verdict
    return False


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
