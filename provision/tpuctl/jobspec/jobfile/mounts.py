"""Checks a job file's `mounts` and `file_mounts`. A mount hides whatever was in its place."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tpuctl.config import input_limits
from tpuctl.jobspec import script
from tpuctl.jobspec.bundle.ignore import is_shipped
from tpuctl.jobspec.jobfile.document import Document, Place
from tpuctl.jobspec.jobfile.keys import FileMount, JobFile
from tpuctl.protocol.runs.records import Copy, Mount
from tpuctl.protocol.secrets.credentials import is_credential_file

HOME = "/home/tpuctl"

_URL = re.compile(r"gs://[a-z0-9][-a-z0-9_.]+[a-z0-9](/[^\x00-\x1f*$]*)?")
_HOMES = re.compile(r"^(~|\$HOME|\$\{HOME\}|/home/gcpuser)(?=/|$)")
_NEEDED = re.compile(
    r"/(home|opt|tmp)?"
    r"|/(bin|boot|dev|etc|lib|lib32|lib64|proc|root|run|sbin|snap|sys|usr|var)(/.*)?"
    r"|/(opt/tpuctl|tmp/tpu_logs)(/.*)?"
    r"|/home/[^/]+(/(run|work|\.(?!cache/)[^/]*)(/.*)?)?"
)


@dataclass
class Mounts:
    document: Document
    folders: dict[str, Path]
    """What is shipped. Local folders to be copied are added, as local files are to `files`."""
    variables: Mapping[str, str]
    locate: Callable[[str], Path]
    mounted: list[Mount] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)

    def read(self, file: JobFile) -> None:
        for path, url in file.mounts.items():
            self._mount(("mounts", path), self._expanded(url))
        for path, given in file.file_mounts.items():
            self._file_mount(("file_mounts", path), given)

    def _file_mount(self, place: Place, given: FileMount) -> None:
        source = self._expanded(given.source or (given.name and f"gs://{given.name}"))
        if not source:
            cause = f"{place[1]} has neither a `source` nor a `name`."
            self.document.refuse(place, cause, "Add one, as in source: gs://BUCKET/FOLDER")
        elif given.mode != "copy" and "://" not in source:
            cause = f"tpuctl does not make a bucket of {given.source}, to mount it at {place[1]}."
            remedy = "Upload it with `tpuctl data push PATH gs://BUCKET`, and make that the source."
            self.document.refuse(place, cause, remedy)
        elif given.mode != "copy":
            self._mount(place, source)
        else:
            path = self._path(place, hides=False)
            found = self._url(place, source) if "://" in source else self._ship(place, source)
            if path and found:
                self.copies.append(Copy(path, found))

    def _mount(self, place: Place, source: str) -> None:
        path, url = self._path(place, hides=True), self._url(place, source)
        if path and url:
            self.mounted.append(Mount(path, url))

    def _url(self, place: Place, source: str) -> str | None:
        if _URL.fullmatch(source):
            return source.rstrip("/")
        self.document.refuse(
            place,
            f"`{place[0]}` cannot take {source!r} for {place[1]}.",
            "Write PATH: gs://BUCKET/FOLDER, with no wildcards, and only variables that the job "
            "sets. Local folders go under `workdir` or `include`.",
        )
        return None

    def _ship(self, place: Place, source: str) -> str | None:
        """Return where it is among the job's code."""
        local, name = self.locate(source), f".tpuctl/file_mounts/{len(self.copies)}"
        if not (local.is_dir() or local.is_file()):
            cause, remedy = f"There is no file or folder {local}.", "Correct its path."
        elif _is_private(local):
            cause = f"{source} may hold credentials, so it is not shipped."
            remedy = "Remove it. The hosts are logged in to Google; pass a token with --secret."
        elif local.is_dir():
            self.folders[name] = local
            return name
        else:
            self.files[name] = input_limits.CODE.read(local)
            return name
        self.document.refuse(place, cause, remedy)
        return None

    def _path(self, place: Place, *, hides: bool) -> str | None:
        path = _HOMES.sub(HOME, self._expanded(str(place[1])))
        path = posixpath.normpath(re.sub("/+", "/", path))
        if PurePosixPath(path).is_relative_to(workdir := f"{HOME}/sky_workdir"):
            path = posixpath.relpath(path, workdir)
        if why := self._unfit(path, hides=hides):
            cause = f"Nothing can be {'mounted at' if hides else 'copied to'} {place[1]!r}: {why}."
            self.document.refuse(place, cause, "Use a folder of its own, such as /mnt/data.")
            return None
        return path

    def _unfit(self, path: str, *, hides: bool) -> str | None:
        pure = PurePosixPath(path)
        if re.search(r"[\x00-\x1f$]|^~", path):
            return "it has a control character, or a variable that the job does not set"
        if (hides and path == ".") or ".." in pure.parts:
            return "it must be inside the working folder, or absolute"
        if _NEEDED.fullmatch(path):
            return "the host needs what is there"
        for other in [*self.mounted, *(self.copies if hides else ())]:
            if pure.is_relative_to(other.path) or PurePosixPath(other.path).is_relative_to(pure):
                return f"it overlaps what is at {other.path}"
        if hides and not pure.is_absolute() and (root := self.folders.get("")):
            local = root / path
            full = local.is_file() or (local.is_dir() and any(local.iterdir()))
            if pure.parts[0] in self.folders or (full and is_shipped(local, root)):
                return "it would hide files that the job ships, unless .tpuctlignore lists them"
        return None

    def _expanded(self, text: str) -> str:
        return expanded(text.strip(), self.variables)


def expanded(text: str, variables: Mapping[str, str]) -> str:
    """With $NAME and ${NAME} filled in. One that is not set stays as it is."""
    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda m: variables.get(m[1] or m[2], m[0]), text)


def _is_private(local: Path) -> bool:
    """A key, or a place for them such as ~/.ssh or ~/.config/gcloud."""
    home = Path.home().resolve()
    if local.is_relative_to(home) and local.relative_to(home).as_posix().startswith("."):
        return True
    if local.is_file():
        return is_credential_file(local) or local.suffix == ".env"
    return script.is_catch_all(local)
