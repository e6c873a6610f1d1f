"""The job that inline hosts play in place of a process: it counts steps, one a second.

Its arguments say how it behaves, as in `tpuctl run -- train steps=60 checkpoint=10 fail=2:7`.
"""

import contextlib
from dataclasses import dataclass, replace

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.run.attempt import Progress
from tpuctl.agent.sync.resume import inherited
from tpuctl.protocol import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.codec import encode
from tpuctl.protocol.runs import CheckpointManifest, Exit, RunRequest, Start
from tpuctl.protocol.store import Stale, load


@dataclass(frozen=True)
class Script:
    steps: int = 3
    setup: int = 0
    """Seconds of preparation."""
    checkpoint: int = 0
    """Worker 0 saves after this many steps, and when told to stop. Zero is never."""
    fail: tuple[int, ...] = ()
    """A worker, its exit code after the last step, and optionally the last attempt that fails."""
    quiet: int = 0
    """If set, it prints nothing from this step on."""
    output: int = 1
    """Whether worker 0 leaves an output file."""

    @classmethod
    def of(cls, request: RunRequest) -> "Script":
        given = dict(word.split("=", 1) for word in request.arguments if "=" in word)
        fail = tuple(map(int, given.pop("fail").split(":"))) if "fail" in given else ()
        return cls(
            fail=fail, **{key: int(value) for key, value in given.items() if value.isdigit()}
        )


class ScriptedWork:
    """Does its work when it is asked for its progress, so it needs no thread."""

    def __init__(
        self, store: Bucket, clock: Clock, request: RunRequest, attempt: int, worker: int
    ) -> None:
        self._store, self._clock, self._script = store, clock, Script.of(request)
        self._run, self._attempt, self._worker = request.number, attempt, worker
        self._request = request
        self._prepared_at = clock.time() + self._script.setup
        self._started_at: float | None = None
        self._first = self._step = self._saved = -1
        self._stop: str | None = None
        self._progress = Progress()
        self._log = b""
        self._pending = b""
        self._sent = 0

    def start(self, start: Start) -> None:
        self._started_at = self._clock.time()

    def stop(self, *, grace: float, interruption: str = "") -> None:
        self._stop = interruption if self._stop is None else self._stop

    def progress(self) -> Progress:
        if self._first < 0:
            if not inherited(
                self._store, self._request, leads=not self._worker, now=self._clock.time()
            ):
                return self._progress
            self._first = self._step = self._saved = self._restore()
        if self._progress.exit is None:
            self._progress = replace(
                self._progress, prepared=self._clock.time() >= self._prepared_at
            )
            self._advance()
        # As on a real host, an outage of the bucket delays the uploads and not the job.
        try:
            self._ship()
            if self._worker == 0:
                self._save()
        except Unreachable:
            return self._progress
        self._progress = replace(self._progress, saved=self._progress.exit is not None)
        return self._progress

    def _advance(self) -> None:
        script, now = self._script, self._clock.time()
        if self._started_at is not None:
            due = min(script.steps, self._first + int(now - self._started_at))
            for step in range(self._step + 1, due + 1):
                if not script.quiet or step < script.quiet:
                    self._log += f"step {step}\n".encode()
            self._step = due
        end = None
        if self._stop is not None:
            end = Exit(self._worker, "interrupted" if self._stop else "stopped", 0, now, self._stop)
        elif self._started_at is not None and self._step == script.steps:
            worker, code, *last = script.fail or (-1, 0)
            fails = worker == self._worker and self._attempt <= (last[0] if last else self._attempt)
            self._log += b"boom\n" if fails else b""
            end = Exit(self._worker, "exited", code if fails else 0, now)
        self._progress = replace(self._progress, exit=end)

    def _ship(self) -> None:
        while self._sent < len(self._log):
            self._pending = self._pending or self._log[self._sent :]
            chunk = paths.log_chunk(self._run, self._attempt, self._worker, self._sent)
            with contextlib.suppress(Stale):
                self._store.write(chunk, self._pending, expect=0)
            self._sent, self._pending = self._sent + len(self._pending), b""

    def _save(self) -> None:
        script, end = self._script, self._progress.exit
        due = self._step >= self._saved + script.checkpoint or end is not None
        if script.checkpoint and due and self._step > self._saved:
            version = f"{self._step:09d}-{self._attempt}"
            manifest = CheckpointManifest(str(self._step), version, (), (), self._clock.time())
            self._write_once(
                f"{paths.checkpoint_manifests(self._run)}{version}.json", encode(manifest)
            )
            self._saved = self._step
        if script.output and end and end.outcome == "exited" and end.code == 0:
            self._write_once(
                f"{paths.worker_outputs(self._run, 0)}result.txt", b"%d\n" % self._step
            )

    def _write_once(self, path: str, data: bytes) -> None:
        with contextlib.suppress(Stale):
            self._store.write(path, data, expect=0)

    def _restore(self) -> int:
        stored = self._store.entries(paths.checkpoint_manifests(self._run))
        newest = load(self._store, CheckpointManifest, stored[-1].path) if stored else None
        return int(newest.entry) if newest else 0


@dataclass(frozen=True)
class ScriptedRunner:
    store: Bucket
    clock: Clock
    worker: int
    disk: set[tuple[int, int]]
    """The attempts begun on this machine, which a reboot does not forget."""

    def begin(self, request: RunRequest, attempt: int) -> ScriptedWork:
        self.disk.add((request.number, attempt))
        return ScriptedWork(self.store, self.clock, request, attempt, self.worker)

    def salvage(self, request: RunRequest, attempt: int) -> bool:
        return (request.number, attempt) in self.disk

    def free_port(self) -> int:
        return 8476
