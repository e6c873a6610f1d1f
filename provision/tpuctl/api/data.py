"""Pushing data to a bucket, and listing the datasets in a cluster's bucket."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tpuctl import errors, units
from tpuctl.config.settings import expand_home
from tpuctl.data.public import named
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Entry, Store
from tpuctl.runs.staging import files as data_files
from tpuctl.runs.staging.source import PUSHED_NAME, location_of

if TYPE_CHECKING:
    from tpuctl.cluster.lookup import ClusterRef
    from tpuctl.session import Session


@dataclass(frozen=True)
class PushPlan:
    url: str
    data: str
    """What to give as `--data`."""
    files: int
    bytes: int
    """`files` and `bytes` count only what is to be uploaded."""
    skipped: int
    """How many files are there already."""
    replaces: tuple[str, ...]
    deletes: tuple[str, ...]
    warnings: tuple[str, ...]
    needs_consent: tuple[str, ...]
    _send: Callable[[], None] = field(repr=False, compare=False)

    def apply(self, *, yes: bool = False) -> str:
        """Upload, and return the data's URL. After an interruption, plan and apply it again."""
        errors.require_consent(self.needs_consent, yes=yes)
        self._send()
        return self.url


def plan_push(
    session: "Session",
    ref: "ClusterRef | None",
    folder: str | Path,
    to: str | None,
    on_event: OnEvent,
    *,
    allow_egress: bool,
    delete: bool | None = None,
) -> PushPlan:
    """Only a gs:// destination can do without a cluster."""
    from tpuctl.cluster import egress
    from tpuctl.cluster.runs.keepalive import postponing_idle
    from tpuctl.runs.staging.transfer import Transfer

    path = session.settings.folder / expand_home(folder)
    to, record, consent = to or path.resolve().name, ref.record if ref else None, list[str]()

    def removed(name: str) -> bool:
        # A single file says nothing of its neighbors.
        return path.is_dir() and not os.path.lexists(path / name)

    with data_files.disk_errors():
        files, warnings = data_files.list_files(path)
        if to.startswith("gs://") or ref is None:
            store, prefix = session.store(location_of(to)), ""
            others = {store.location.bucket} - {ref.location.bucket if ref else ""}
            if record and not allow_egress:
                warnings += egress.check_names(session, others, record.region)
        else:
            store, prefix = session.store(ref.location), paths.pushed(_checked_name(to))
            consent += ref.owner_warnings(session)
        on_event(Event("data", f"comparing {units.count(len(files), 'file')} with the bucket"))
        transfer = Transfer.of(store, prefix, files, lambda n: delete is not False and removed(n))
        url = store.location.url(prefix)
    on_event(Event("data", "", "over"))
    if replaced := transfer.replaced:
        count = units.count(len(replaced), "file")
        consent.append(f"The push would replace {count} in {url}, such as {replaced[0]}.")
    if deleted := transfer.deleted:
        count = units.count(len(deleted), "file")
        if not delete:
            raise errors.BadInput(
                f"{url} has {count} missing from {path.name}, such as {deleted[0]}.",
                cause="Jobs would still read such files, but the bucket may have the only copy.",
                remedy="Add --delete to delete them from the bucket, or --keep to keep them.",
            )
        consent.append(f"The push would delete {count} in {url}, such as {deleted[0]}.")
    # The name alone would be ambiguous beside a folder that holds only part of the set.
    spelling = to if transfer.only_remote == deleted else f"pushed:{to}"

    def send() -> None:
        # Someone else's cluster is not kept alive by an upload that has nothing to do with it.
        mine = ref if ref and (prefix or not ref.owner_warnings(session)) else None
        with (
            data_files.disk_errors(),
            postponing_idle(session, mine, on_event, needs_tpu=False) as tell,
        ):
            transfer.apply(lambda text: tell(Event("data", text)))
        on_event(Event("data", "", "over"))

    return PushPlan(
        url=url,
        data=spelling if prefix else url,
        files=len(transfer.send),
        bytes=transfer.size,
        skipped=len(files) - len(transfer.send),
        replaces=replaced,
        deletes=deleted,
        warnings=tuple(warnings),
        needs_consent=tuple(consent),
        _send=send,
    )


def _checked_name(name: str) -> str:
    if name in named.NAMES:
        cause = "That is the name of a built-in dataset."
    elif not PUSHED_NAME.fullmatch(name):
        cause = "A name may have only letters, digits, dots, dashes and underscores."
    else:
        return name
    remedy = "Give a name after the folder, as in `tpuctl data push FOLDER my-data`."
    raise errors.BadInput(f"Cannot push as {name!r}.", cause=cause, remedy=remedy)


@dataclass(frozen=True)
class DataSet:
    name: str
    kind: str
    """`pushed`, which `down` keeps; or `staged` by a run, which can be made again."""
    url: str
    files: int
    bytes: int
    whole: bool


def data_sets(store: Store) -> list[DataSet]:
    found = []
    roots = {paths.PUSHED: "pushed", paths.STAGED_DATA: "staged", paths.STAGED_LOCAL: "staged"}
    for root, kind in roots.items():
        sets: dict[str, list[Entry]] = {}
        for entry in store.entries(root):
            name, slash, _ = entry.path.removeprefix(root).partition("/")
            if slash:
                sets.setdefault(name, []).append(entry)
        for name, entries in sets.items():
            files = [e for e in entries if e.path != f"{root}{name}/{paths.UNFINISHED}"]
            url, size = store.location.url(root + name), sum(entry.size for entry in files)
            found.append(DataSet(name, kind, url, len(files), size, len(files) == len(entries)))
    return found
