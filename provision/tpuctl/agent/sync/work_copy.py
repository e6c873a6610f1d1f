"""Keeps one `~/work` and its copy in the bucket alike."""

import contextlib
import itertools
import logging
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.sync.snapshot import Stamp, storable
from tpuctl.agent.sync.work_folder import Scan, WorkFolder, hidden
from tpuctl.agent.sync.work_ledger import Ledger
from tpuctl.protocol import paths
from tpuctl.protocol.codec import BadRecord, encode
from tpuctl.protocol.store import load
from tpuctl.protocol.work import MAX_BYTES, MAX_FILES, WorkIndex, WorkSummary, shown

Each = Callable[[Callable[[str], None], Iterable[str]], Iterable[None]]
"""`map`, or a thread pool's."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Allowance:
    bytes: int = MAX_BYTES
    files: int = MAX_FILES

    def fitting(self, files: dict[str, Stamp]) -> list[str]:
        """Smallest first: those are the code and the notes, and they go up before time runs out."""
        names = sorted(filter(storable, files), key=lambda name: (files[name][0], name))
        sums = itertools.accumulate(files[name][0] for name in names)
        return [n for n, size in zip(names, sums, strict=True) if size <= self.bytes][: self.files]


class WorkCopy:
    def __init__(
        self,
        bucket: Bucket,
        prefix: str,
        home: Path,
        state: Path,
        each: Each = map,
        allowance: Allowance | None = None,
    ) -> None:
        """`state` is a folder of the agent's own, for this copy alone."""
        self._bucket, self._prefix, self._state, self._each = bucket, prefix, state, each
        self._allowance = allowance or Allowance()
        self._folder, self._ledger = WorkFolder(home), Ledger(state / "ledger.json")
        self._waiting: set[str] | None = None
        """In the bucket and yet to be restored, so not to be written there. None until listed."""
        self._generations: dict[str, int] = {}
        self._index, self._noted = WorkIndex(), ""
        self.summary = WorkSummary()
        self.holds_files = False

    def sync(self, restoring: Callable[[], bool] = lambda: True) -> None:
        """Restore for as long as `restoring` says, and then save."""
        scan = self._folder.scan()
        self.holds_files = bool(scan and scan.files)
        identity = scan.identity if scan else 0
        if identity != self._ledger.identity:
            # What another folder lacks, nobody has deleted.
            self._ledger.identity, self._ledger.files, self._waiting = identity, {}, None
        try:
            waiting = self._waiting = self._list() if self._waiting is None else self._waiting
            # A name that the user has taken meanwhile cannot be saved until it is restored.
            taken = waiting & scan.files.keys() if scan else set()

            def restore(name: str) -> None:
                if name in taken or restoring():
                    self._restore(name, waiting)

            if taken or (waiting and restoring()):
                self._ledger.identity = identity or self._folder.make()
                self._for_each(restore, waiting)
                scan = self._folder.scan()
            if scan and scan.identity == self._ledger.identity:
                self._save(scan, waiting)
        finally:
            # A full disk must not stop the saving. An old ledger errs towards keeping files.
            with contextlib.suppress(OSError):
                self._ledger.write()

    def _list(self) -> set[str]:
        entries = {e.path[len(self._prefix) :]: e for e in self._bucket.entries(self._prefix)}
        if index := entries.get(paths.WORK_INDEX):
            with contextlib.suppress(BadRecord):
                self._index = load(self._bucket, WorkIndex, index.path) or WorkIndex()
                self._noted = index.note
        self._generations = {name: entry.generation for name, entry in entries.items()}
        # Anybody can put an object there, and name it "../x".
        stored = {n for n in entries if all(part and not hidden(part) for part in n.split("/"))}
        self._ledger.files = {n: stamp for n, stamp in self._ledger.files.items() if n in stored}
        return stored - self._ledger.files.keys()

    def _restore(self, name: str, waiting: set[str]) -> None:
        spool = self._state / f"incoming-{secrets.token_hex(8)}"
        try:
            self._bucket.download(self._prefix + name, spool)
            self._ledger.files[name] = self._place(name, spool)
        except Unreachable as error:
            if error.status != 404:
                raise
        finally:
            spool.unlink(missing_ok=True)
        waiting.remove(name)

    def _place(self, name: str, spool: Path) -> Stamp:
        executable = name in self._index.executable
        try:
            return self._folder.add(name, spool, executable=executable)
        except FileExistsError:
            if stamp := self._folder.equals(name, spool):
                return stamp
        # The user was quicker, and never saw the saved file. Both are kept, and this one is safe
        # under its new name before the user's replaces it in the bucket.
        other = f"{name}.saved-{self._generations[name] % 10**6:06d}"
        self._bucket.upload(self._prefix + other, spool)
        with contextlib.suppress(FileExistsError):
            self._ledger.files[other] = self._folder.add(other, spool, executable=executable)
        return spool.stat().st_size, 0

    def _save(self, scan: Scan, waiting: set[str]) -> None:
        known = self._ledger.files
        self.holds_files = bool(scan.files)
        changed = {name for name, stamp in scan.files.items() if known.get(name) != stamp}
        fitting = self._allowance.fitting(scan.files)
        due = [name for name in fitting if name in changed and name not in waiting]
        sent: set[str] = set()
        self._for_each(lambda name: self._upload(name, sent), due)
        # After the uploads, so that a file that was renamed is in the bucket at every moment.
        unseen = tuple(scan.unseen)
        gone = [n for n in known if n not in scan.files and not f"{n}/".startswith(unseen)]
        self._for_each(self._delete, gone)
        left_out = sorted(changed - sent, key=lambda name: (-scan.files[name][0], name))
        size = sum(size for size, _ in known.values())
        self.summary = WorkSummary(len(known), size, len(left_out), shown(left_out))
        executable = (scan.executable & known.keys()) | waiting.intersection(self._index.executable)
        self._record(WorkIndex(tuple(sorted(executable)), tuple(left_out[:MAX_FILES])))

    def _upload(self, name: str, sent: set[str]) -> None:
        with contextlib.suppress(FileNotFoundError), self._folder.opened(name) as (path, stamp):
            self._bucket.upload(self._prefix + name, path)
            self._ledger.files[name] = stamp
        sent.add(name)

    def _delete(self, name: str) -> None:
        self._bucket.delete(self._prefix + name)
        del self._ledger.files[name]

    def _record(self, index: WorkIndex) -> None:
        # The note holds no more than it must, or every saved edit would cost a second write.
        omitted = WorkSummary(left_out=self.summary.left_out, biggest=self.summary.biggest)
        note = "" if index == WorkIndex() else encode(omitted).decode()
        if (index, note) == (self._index, self._noted):
            return
        if note:
            self._bucket.write(self._prefix + paths.WORK_INDEX, encode(index), note=note)
        else:
            self._bucket.delete(self._prefix + paths.WORK_INDEX)
        self._index, self._noted = index, note

    def _for_each(self, move: Callable[[str], None], names: Iterable[str]) -> None:
        """One file's trouble does not stop the others. The bucket's does."""
        outage: list[Unreachable] = []

        def attempt(name: str) -> None:
            try:
                if not outage:
                    move(name)
            except Unreachable as error:
                # 400 is Google's answer to a name that it does not allow.
                if error.status != 400:
                    outage.append(error)
            except OSError as error:
                log.warning("could not copy %r of %s: %s", name, self._prefix, error)

        # To the end even after a failure, so that no transfer outlives this call.
        list(self._each(attempt, list(names)))
        if outage:
            raise outage[0]
