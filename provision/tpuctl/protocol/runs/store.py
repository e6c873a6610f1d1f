"""Reads runs back from the bucket. Runs are numbered, and the hosts take them in order."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Entry, Store, listed_record, read_record
from tpuctl.protocol.runs.records import (
    Assignment,
    Attempt,
    Exit,
    Marker,
    Reports,
    RunRequest,
    RunState,
    Start,
    Stop,
    Verdict,
)

_COMMANDS: dict[str, Any] = {
    "opening": Assignment,
    "start": Start,
    "stop": Stop,
    "verdict": Verdict,
}


@dataclass(frozen=True)
class RunStore:
    store: Store

    def numbers(self, first: int = 1) -> list[int]:
        entries = self.store.entries(paths.QUEUE, start=paths.request(first))
        stems = (PurePosixPath(entry.path).stem for entry in entries)
        return [int(stem) for stem in stems if stem.isdigit()]

    def request(self, run: int) -> RunRequest | None:
        request = read_record(self.store, RunRequest, paths.request(run))
        # A job can rewrite it, and the laptop names folders for it.
        if request and not re.fullmatch(r"\w[-\w]*", request.id):
            raise BadRecord(f"{self.store.location.url(paths.request(run))} is damaged (its id).")
        return request

    def state(self, run: int) -> RunState:
        return self._state(run, self.store.entries(paths.commands(run)))

    def states(self, runs: Sequence[int]) -> list[RunState]:
        """From one listing, however many they are."""
        listed: dict[str, list[Entry]] = defaultdict(list)
        for entry in (
            self.store.entries(paths.COMMANDS, start=paths.commands(min(runs))) if runs else ()
        ):
            listed["/".join(entry.path.split("/")[:2]) + "/"].append(entry)
        return [self._state(run, listed[paths.commands(run)]) for run in runs]

    def _state(self, run: int, entries: Sequence[Entry]) -> RunState:
        markers: dict[str, Marker] = {}
        commands: dict[int, dict[str, Any]] = defaultdict(dict)
        for entry in entries:
            path = PurePosixPath(entry.path)
            if path.stem in _COMMANDS:
                record = listed_record(self.store, _COMMANDS[path.stem], entry)
                commands[int(path.parent.name)][path.stem] = record
            elif path.stem in ("cancel", "fetched"):
                markers[path.stem] = listed_record(self.store, Marker, entry)
        attempts = (
            Attempt(number, fields.pop("opening"), **fields)
            for number, fields in commands.items()
            if "opening" in fields
        )
        return RunState(run, tuple(attempts), **markers)

    def reports(self, run: int, attempt: int) -> Reports:
        ready: set[int] = set()
        ends: dict[str, list[Exit]] = {"exit": [], "done": []}
        for entry in self.store.entries(paths.reports(run, attempt)):
            worker, _, name = PurePosixPath(entry.path).stem.partition("-")
            if name == "ready":
                ready.add(int(worker))
            elif name in ends:
                ends[name].append(listed_record(self.store, Exit, entry))
        return Reports(frozenset(ready), tuple(ends["exit"]), tuple(ends["done"]))

    def tail(self, first: int) -> list[RunState]:
        """The last run that has a final verdict, if any has, and every run after it."""
        states: list[RunState] = []
        for number in reversed(self.numbers(first)):
            states.append(self.state(number))
            if states[-1].verdict:
                break
        return states[::-1]

    def unfinished(self, first: int) -> list[RunState]:
        return [state for state in self.tail(first) if not state.finished]

    def ahead_of(self, run: int, first: int) -> int | None:
        """The earlier run that has the slice, or is next to get it."""
        return next((s.number for s in self.unfinished(first)[:1] if s.number < run), None)
