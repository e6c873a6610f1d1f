"""Works out what `--data` means."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tpuctl.config.settings import expand_home, nearest
from tpuctl.data import kaggle, named
from tpuctl.errors import BadInput
from tpuctl.protocol import paths
from tpuctl.protocol.store import Location, Store
from tpuctl.runs.staging.files import LocalFile

PUSHED_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class Prepared:
    """Files that are ready to go up, and their place in a cluster's bucket."""

    prefix: str
    files: tuple[LocalFile, ...]


@dataclass(frozen=True)
class DataSource:
    kind: Literal["none", "url", "named", "kaggle", "local", "pushed", "word"]
    """A word is a pushed name or a local path: only the cluster's bucket can tell."""
    given: str = ""
    path: Path | None = None
    """Set if something local has this name, whatever the kind."""
    prepared: Prepared | None = None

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
        path = folder / expand_home(given)
        found = Path(os.path.normpath(path)) if os.access(path, os.F_OK) else None
        if given in named.NAMES:
            return cls("named", given, found)
        if PUSHED_NAME.fullmatch(given):
            return cls("word", given, found)
        if found:
            return cls("local", given, found)
        cause = f"There is no file or folder {path}."
        raise _unknown(given, "Only gs:// URLs are read." if "://" in given else cause, [])

    def settled(self, store: Store) -> "DataSource":
        if self.kind != "word":
            return self
        prefix = paths.pushed(self.given)
        if not (present := {entry.path for entry in store.entries(prefix)}):
            if self.path:
                return replace(self, kind="local")
            names = sorted({entry.path.split("/")[1] for entry in store.entries(paths.PUSHED)})
            cause = f"It is no file or folder here, nor a named set ({', '.join(named.NAMES)}), "
            raise _unknown(self.given, cause + "nor was it pushed to this cluster.", names)
        if prefix + paths.UNFINISHED in present:
            raise BadInput(
                f"Only part of {self.given} is in the bucket.",
                cause="Its `data push` has not finished.",
                remedy="Run the same `tpuctl data push` again: it goes on where it stopped.",
            )
        return replace(self, kind="pushed")

    @property
    def warnings(self) -> list[str]:
        if self.path is None or self.kind not in ("named", "pushed"):
            return []
        return [f"Using the {self.kind} data set {self.given}. For the local one: ./{self.given}"]

    @property
    def local_paths(self) -> set[Path]:
        """What to leave out of the job's code, since it goes up by itself."""
        if not self.path or self.kind == "named":
            return set()
        # The last part may be a link to a bigger disk, which is as much the data's as its target.
        return {self.path.parent.resolve() / self.path.name, self.path.resolve()}


def location_of(url: str) -> Location:
    bucket, _, prefix = url.removeprefix("gs://").partition("/")
    if not re.fullmatch(r"[a-z0-9][-a-z0-9_.]+[a-z0-9]", bucket):
        raise BadInput(
            f"{url} names no bucket.",
            cause="A bucket's name has lower-case letters, digits, dashes, dots and underscores.",
            remedy="Write it like gs://my-bucket/photos.",
        )
    return Location(bucket, f"{prefix.strip('/')}/".lstrip("/"))


def _unknown(given: str, cause: str, pushed: list[str]) -> BadInput:
    close = nearest(given, [*named.NAMES, *pushed])
    return BadInput(
        f"There is no data set {given!r}.",
        cause=cause,
        remedy=f"Did you mean {close}?"
        if close
        else "Give a name from `tpuctl data ls`, a path, a gs:// URL or kaggle:NAME.",
    )
