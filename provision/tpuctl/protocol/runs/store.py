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
from tpuctl.protocol.runs import records

_COMMANDS: dict[str, Any] = {
    "opening": records.Assignment,
    "start": records.Start,
    "stop": records.Stop,
    "verdict": records.Verdict,
}


@dataclass(frozen=True)
class RunStore:
    store: Store

    def numbers(self, first: int = 1) -> list[int]:
        entries = self.store.entries(paths.QUEUE, start=paths.request(first))
        stems = (PurePosixPath(entry.path).stem for entry in entries)
        return [int(stem) for stem in stems if stem.isdigit()]

    def request(self, run: int) -> records.RunRequest | None:
        request = read_record(self.store, records.RunRequest, paths.request(run))
        # A job can rewrite it, and the laptop names folders for it.
        if request and not re.fullmatch(r"\w[-\w]*", request.id):
            raise BadRecord(f"{self.store.location.url(paths.request(run))} is damaged (its id).")
        return request

    def state(self, run: int) -> records.RunState:
        return self._state(run, self.store.entries(paths.commands(run)))

    def states(self, runs: Sequence[int]) -> list[records.RunState]:
        """From one listing, however many they are."""
        listed: dict[str, list[Entry]] = defaultdict(list)
        for entry in (
            self.store.entries(paths.COMMANDS, start=paths.commands(min(runs))) if runs else ()
        ):
            listed["/".join(entry.path.split("/")[:2]) + "/"].append(entry)
        return [self._state(run, listed[paths.commands(run)]) for run in runs]

    def _state(self, run: int, entries: Sequence[Entry]) -> records.RunState:
        markers: dict[str, records.Marker] = {}
        commands: dict[int, dict[str, Any]] = defaultdict(dict)
        for entry in entries:
            path = PurePosixPath(entry.path)
            if path.stem in _COMMANDS:
                record = listed_record(self.store, _COMMANDS[path.stem], entry)
                commands[int(path.parent.name)][path.stem] = record
            elif path.stem in ("cancel", "fetched"):
                markers[path.stem] = listed_record(self.store, records.Marker, entry)
        attempts = (
            records.Attempt(number, fields.pop("opening"), **fields)
            for number, fields in commands.items()
            if "opening" in fields
        )
        return records.RunState(run, tuple(attempts), **markers)

    def reports(self, run: int, attempt: int) -> records.Reports:
        ready: set[int] = set()
        ends: dict[str, list[records.Exit]] = {"exit": [], "done": []}
        for entry in self.store.entries(paths.reports(run, attempt)):
            worker, _, name = PurePosixPath(entry.path).stem.partition("-")
            if name == "ready":
                ready.add(int(worker))
            elif name in ends:
                ends[name].append(listed_record(self.store, records.Exit, entry))
        return records.Reports(frozenset(ready), tuple(ends["exit"]), tuple(ends["done"]))

    def tail(self, first: int) -> list[records.RunState]:
        """The last run that has a final verdict, if any has, and every run after it."""
        states: list[records.RunState] = []
        for number in reversed(self.numbers(first)):
            states.append(self.state(number))
            if states[-1].verdict:
                break
        return states[::-1]

    def unfinished(self, first: int) -> list[records.RunState]:
        return [state for state in self.tail(first) if not state.finished]

    def ahead_of(self, run: int, first: int) -> int | None:
        """The earlier run that has the slice, or is next to get it."""
        return next((s.number for s in self.unfinished(first)[:1] if s.number < run), None)
