"""Resolves the value of `--data`: a name, a local path, a gs:// URL or a Kaggle dataset."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tpuctl.config.settings import expand_home
from tpuctl.config.text import nearest
from tpuctl.data.public import kaggle, named
from tpuctl.errors import BadInput
from tpuctl.parallel import parallel_map
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Entry, Location, Store
from tpuctl.runs.staging.files import LocalFile, disk_errors, list_files

PUSHED_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class PreparedData:
    """Files that are ready to upload, and their prefix in a cluster's bucket."""

    prefix: str
    files: tuple[LocalFile, ...]
    unconverted: bool = False


@dataclass(frozen=True)
class DataSource:
    kind: Literal["none", "url", "named", "kaggle", "local", "pushed", "word"]
    """A "word" is a pushed name or a local path. `resolve` looks in the bucket to decide."""
    given: str = ""
    path: Path | None = None
    """Set if something local has this name, whatever the kind."""
    prepared: PreparedData | None = None
    records_only: bool = False
    """The job is a bundled one, which can read nothing but TFRecords."""

    @classmethod
    def of(cls, given: str, folder: Path) -> "DataSource":
        """A relative path starts from `folder`."""
        if not given:
            return cls("none")
        if given.startswith("gs://"):
            # A job's own code may expand variables and patterns in it.
            return cls("url", given)
        if given.startswith(kaggle.SCHEME):
            kaggle.check(given.removeprefix(kaggle.SCHEME))
            return cls("kaggle", given)
        kind, colon, name = given.partition(":")
        if colon and kind in ("named", "pushed"):
            if not (name in named.NAMES if kind == "named" else PUSHED_NAME.fullmatch(name)):
                raise _unknown(name, f"No {kind} dataset has that name.", [])
            local = folder / name if os.access(folder / name, os.F_OK) else None
            return cls("named" if kind == "named" else "pushed", name, local)
        path = folder / expand_home(given)
        found = Path(os.path.normpath(path)) if os.access(path, os.F_OK) else None
        if given in named.NAMES:
            # A folder of that name with a job file is a job for that dataset, and not data.
            if found and not (found / "job.yaml").exists():
                raise _ambiguous(given, "named", f"It is both {found} and a built-in dataset.")
            return cls("named", given, found)
        if PUSHED_NAME.fullmatch(given):
            return cls("word", given, found)
        if found:
            return cls("local", given, found)
        cause = f"There is no file or folder {path}."
        raise _unknown(given, "Only gs:// URLs are supported." if "://" in given else cause, [])

    def resolve(self, store: Store) -> "DataSource":
        if self.kind not in ("word", "pushed"):
            return self
        prefix = paths.pushed(self.given)
        if not (present := {entry.path: entry for entry in store.entries(prefix)}):
            if self.path and self.kind == "word":
                return replace(self, kind="local")
            names = sorted({entry.path.split("/")[1] for entry in store.entries(paths.PUSHED)})
            if self.kind == "pushed":
                raise _unknown(self.given, "It has not been pushed to this cluster.", names)
            cause = "No local file or folder has that name, and it was not pushed to this cluster. "
            cause += f"The built-in datasets are {', '.join(named.NAMES)}."
            raise _unknown(self.given, cause, names)
        if prefix + paths.UNFINISHED in present:
            raise BadInput(
                f"Only part of {self.given} is in the bucket.",
                cause="Its `data push` has not finished.",
                remedy="Run the same `tpuctl data push` again: it continues where it stopped.",
            )
        if self.kind == "word" and self.path and (other := _difference(self.path, prefix, present)):
            cause = f"{self.path} is not what was pushed under that name: they differ in {other}."
            raise _ambiguous(self.given, "pushed", cause)
        return replace(self, kind="pushed")

    @property
    def local_paths(self) -> set[Path]:
        """What to leave out of the job's code, since it is uploaded separately."""
        if not self.path or self.kind == "named":
            return set()
        # The last part may be a link to a bigger disk, which is as much the data's as its target.
        return {self.path.parent.resolve() / self.path.name, self.path.resolve()}


def location_of(url: str) -> Location:
    bucket, _, prefix = url.removeprefix("gs://").partition("/")
    if not re.fullmatch(r"[a-z0-9][-a-z0-9_.]+[a-z0-9]", bucket):
        raise BadInput(
            f"{url} has an invalid bucket name.",
            cause="A bucket's name has lower-case letters, digits, dashes, dots and underscores.",
            remedy="Write it like gs://my-bucket/photos.",
        )
    return Location(bucket, f"{prefix.strip('/')}/".lstrip("/"))


def _difference(path: Path, prefix: str, present: Mapping[str, Entry]) -> str:
    """A file in which the local data and the pushed differ, if there is one."""
    pushed = {key.removeprefix(prefix): entry for key, entry in present.items()}
    with disk_errors():
        try:
            files = list_files(path)[0]
        except BadInput:
            files = []
        if names := pushed.keys() ^ {file.name for file in files}:
            return min(names)
        same = parallel_map(lambda file: file.equals(pushed[file.name]), files)
    return next((file.name for file, equal in zip(files, same, strict=True) if not equal), "")


def _ambiguous(given: str, kind: str, cause: str) -> BadInput:
    again = f" `tpuctl data push {given}` updates the pushed one." * (kind == "pushed")
    return BadInput(
        f"Cannot tell which data {given!r} means.",
        cause=cause,
        remedy=f"Write ./{given} for the local one, or {kind}:{given} for the other.{again}",
    )


def _unknown(given: str, cause: str, pushed: list[str]) -> BadInput:
    suggestion = nearest(given, [*named.NAMES, *pushed])
    return BadInput(
        f"There is no dataset {given!r}.",
        cause=cause,
        remedy=f"Did you mean {suggestion}?"
        if suggestion
        else "Give a name from `tpuctl data ls`, a path, a gs:// URL or kaggle:NAME.",
    )
