"""Validates a job file's `mounts` and `file_mounts`. A mount hides the files at its path."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from string import Template

from tpuctl.config import input_limits
from tpuctl.jobspec import script
from tpuctl.jobspec.bundle.ignore import is_shipped
from tpuctl.jobspec.jobfile.document import Document, KeyPath
from tpuctl.jobspec.jobfile.keys import FileMount, JobFile
from tpuctl.protocol.runs.records import Copy, Mount
from tpuctl.protocol.secrets.credentials import is_credential_file

HOME = "/home/tpuctl"

_URL = re.compile(r"gs://[a-z0-9][-a-z0-9_.]+[a-z0-9](/[^\x00-\x1f*$]*)?")
_HOMES = re.compile(r"^(~|\$HOME|\$\{HOME\}|/home/gcpuser)(?=/|$)")
_RESERVED = re.compile(
    r"/(home|opt|tmp)?"
    r"|/(bin|boot|dev|etc|lib|lib32|lib64|proc|root|run|sbin|snap|sys|usr|var)(/.*)?"
    r"|/(opt/tpuctl|tmp/tpu_logs)(/.*)?"
    r"|/home/[^/]+(/(run|work|\.(?!cache/)[^/]*)(/.*)?)?"
)


@dataclass
class Mounts:
    document: Document
    folders: dict[str, Path]
    """The folders to upload. Local folders to be copied are added here, and files to `files`."""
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

    def _file_mount(self, key_path: KeyPath, given: FileMount) -> None:
        source = self._expanded(given.source or (given.name and f"gs://{given.name}"))
        if not source:
            cause = f"{key_path[1]} has neither a `source` nor a `name`."
            self.document.add_error(key_path, cause, "Add one, as in source: gs://BUCKET/FOLDER")
        elif given.mode != "copy" and "://" not in source:
            cause = (
                f"{given.source} is a local path, and only a bucket can be mounted at "
                f"{key_path[1]}."
            )
            remedy = "Upload it with `tpuctl data push PATH gs://BUCKET`, and make that the source."
            self.document.add_error(key_path, cause, remedy)
        elif given.mode != "copy":
            self._mount(key_path, source)
        else:
            path = self._path(key_path, hides=False)
            found = (
                self._url(key_path, source)
                if "://" in source
                else self._add_local(key_path, source)
            )
            if path and found:
                self.copies.append(Copy(path, found))

    def _mount(self, key_path: KeyPath, source: str) -> None:
        path, url = self._path(key_path, hides=True), self._url(key_path, source)
        if path and url:
            self.mounted.append(Mount(path, url))

    def _url(self, key_path: KeyPath, source: str) -> str | None:
        if _URL.fullmatch(source):
            return source.rstrip("/")
        self.document.add_error(
            key_path,
            f"`{key_path[0]}` has an invalid source for {key_path[1]}: {source!r}.",
            "Write PATH: gs://BUCKET/FOLDER, with no wildcards, and only variables that the job "
            "sets. Local folders go under `workdir` or `include`.",
        )
        return None

    def _add_local(self, key_path: KeyPath, source: str) -> str | None:
        """Add a local file or folder to the job's code, and return its path there."""
        local, name = self.locate(source), f".tpuctl/file_mounts/{len(self.copies)}"
        if not (local.is_dir() or local.is_file()):
            cause, remedy = f"There is no file or folder {local}.", "Correct its path."
        elif _is_private(local):
            cause = f"{source} may contain credentials, so it is not uploaded."
            remedy = "Remove it. The hosts are logged in to Google; pass a token with --secret."
        elif local.is_dir():
            self.folders[name] = local
            return name
        else:
            self.files[name] = input_limits.CODE.read(local)
            return name
        self.document.add_error(key_path, cause, remedy)
        return None

    def _path(self, key_path: KeyPath, *, hides: bool) -> str | None:
        path = _HOMES.sub(HOME, self._expanded(str(key_path[1])))
        path = posixpath.normpath(re.sub("/+", "/", path))
        if PurePosixPath(path).is_relative_to(workdir := f"{HOME}/sky_workdir"):
            path = posixpath.relpath(path, workdir)
        if problem := self._path_problem(path, hides=hides):
            cause = (
                f"Nothing can be {'mounted at' if hides else 'copied to'} {key_path[1]!r}: "
                f"{problem}."
            )
            self.document.add_error(key_path, cause, "Use a folder of its own, such as /mnt/data.")
            return None
        return path

    def _path_problem(self, path: str, *, hides: bool) -> str | None:
        pure = PurePosixPath(path)
        if re.search(r"[\x00-\x1f$]|^~", path):
            return "it has a control character, or a variable that the job does not set"
        if (hides and path == ".") or ".." in pure.parts:
            return "it must be inside the working directory, or absolute"
        if _RESERVED.fullmatch(path):
            return "the host's system uses that path"
        for other in [*self.mounted, *(self.copies if hides else ())]:
            if pure.is_relative_to(other.path) or PurePosixPath(other.path).is_relative_to(pure):
                return f"it overlaps the mount or copy at {other.path}"
        if hides and not pure.is_absolute() and (root := self.folders.get("")):
            local = root / path
            full = local.is_file() or (local.is_dir() and any(local.iterdir()))
            if pure.parts[0] in self.folders or (full and is_shipped(local, root)):
                return "it would hide files that the job uploads, unless .tpuctlignore lists them"
        return None

    def _expanded(self, text: str) -> str:
        return Template(text.strip()).safe_substitute(self.variables)


def _is_private(local: Path) -> bool:
    """A key, or a place for them such as ~/.ssh or ~/.config/gcloud."""
    home = Path.home().resolve()
    if local.is_relative_to(home) and local.relative_to(home).as_posix().startswith("."):
        return True
    if local.is_file():
        return is_credential_file(local) or local.suffix == ".env"
    return script.is_catch_all(local)
