"""Holds the limits on the machine itself, and deletes it when nobody else does."""

import contextlib
import logging
from dataclasses import dataclass, replace

from tpuctl.agent.deleter import Deleter
from tpuctl.agent.metadata import Identity
from tpuctl.agent.web import Unreachable
from tpuctl.protocol import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.codec import BadRecord
from tpuctl.protocol.limits import SAVE_SECONDS, Activity, fallen, read_activity
from tpuctl.protocol.notify import Notifier
from tpuctl.protocol.store import Store, amend

_RETRY_SECONDS = 30.0
_ASK_SECONDS = 5.0
# The limits in the create request may have been extended since, so they are the last resort.
_BLIND_SECONDS = 300.0
_DISOWNED_SECONDS = 60.0
_STUCK_CONTROLLER_SECONDS = 1800.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Knowledge:
    """What the agent last learned from the bucket."""

    record: ClusterRecord | None = None
    read_at: float | None = None
    """With no record, a time here means that the bucket said there is none."""


@dataclass(frozen=True)
class _Sentence:
    reason: str
    since: float
    cluster: ClusterRecord | None = None
    """Set when the whole cluster is to go, and not just this machine."""


class Warden:
    def __init__(
        self, me: Identity, store: Store, deleter: Deleter, notifier: Notifier, clock: Clock
    ) -> None:
        self._me, self._store, self._deleter = me, store, deleter
        self._notifier, self._clock = notifier, clock
        self.booted_at = self._active_at = clock.time()
        self._was_busy, self._ask_runs = False, True
        self._ask_due = self._delete_due = self._probe_due = 0.0
        self._sentence: _Sentence | None = None
        self.may_delete: bool | None = None

    @property
    def reason(self) -> str:
        """Why this machine is about to go, if it is."""
        return self._sentence.reason if self._sentence else ""

    def step(self, known: Knowledge, *, busy: bool, controller_alive: bool) -> None:
        """`busy` means that an attempt on this slice has no verdict yet."""
        now = self._clock.time()
        if busy or self._was_busy:
            self._active_at, self._ask_runs = now, True
        self._was_busy = busy
        if self._me.worker == 0 and not self.may_delete and now >= self._probe_due:
            self.may_delete, self._probe_due = self._deleter.may_delete(), now + _RETRY_SECONDS
        sentence = self._judge(known, now, busy=busy)
        if sentence and self._sentence:
            sentence = replace(sentence, since=min(sentence.since, self._sentence.since))
        self._sentence = sentence
        if sentence and now >= self._delete_due:
            saving = SAVE_SECONDS if busy else 0.0
            if now >= sentence.since + max(saving, self._deference(sentence, controller_alive)):
                self._delete_due = now + _RETRY_SECONDS
                self._carry_out(sentence)

    def _judge(self, known: Knowledge, now: float, *, busy: bool) -> _Sentence | None:
        config, record = self._me.config, known.record
        if known.read_at is None:
            last = min(
                config.deadline or float("inf"), self.booted_at + (config.idle or float("inf"))
            )
            expired = now >= max(last, self.booted_at + _BLIND_SECONDS)
            return (
                _Sentence("a limit fell, and the bucket is out of reach", now) if expired else None
            )
        if record is None or record.id != config.cluster_id:
            return _Sentence("its cluster is gone", now)
        if record.tombstone:
            return _Sentence(record.tombstone.reason, now, record)
        if not record.wants(config.resource):
            return _Sentence("its slice is no longer wanted", now)
        return self._enforce(record, known.read_at, now, busy=busy)

    def _enforce(
        self, record: ClusterRecord, read_at: float, now: float, *, busy: bool
    ) -> _Sentence | None:
        # The others wait their turn, so that 256 hosts do not all write at once.
        then = now - (30 + self._me.worker if self._me.worker else 0)
        suspected = fallen(self._as_i_know(record), Activity(busy, self._active_at), then)
        run_ended = self._ask_runs and not busy and self._me.worker == 0
        if not (suspected or run_ended):
            return None
        if now < self._ask_due:
            return self._sentence
        hard = suspected is not None and suspected.limit != "idle"
        try:
            activity = None if hard else read_activity(self._store, record.first_run)
            if activity:
                self._ask_runs = False
                in_use = activity.busy and record.wish("tpu")
                self._active_at = now if in_use else max(self._active_at, activity.at)
            stored = amend(
                self._store, ClusterRecord, paths.CLUSTER, lambda r: self._ended(r, activity)
            )
        except (Unreachable, BadRecord):
            self._ask_due = now + _ASK_SECONDS
            # A hard stop does not wait for the bucket. Idleness does, for as long again.
            blind = now - read_at >= max(record.limits.idle or 0, _BLIND_SECONDS)
            return (
                _Sentence(suspected.reason, now, record) if suspected and (hard or blind) else None
            )
        self._ask_due = now + (_ASK_SECONDS if suspected else 0)
        return (
            _Sentence(stored.tombstone.reason, now, stored) if stored and stored.tombstone else None
        )

    def _ended(self, record: ClusterRecord, activity: Activity | None) -> ClusterRecord:
        now = self._clock.time()
        deadline = fallen(self._as_i_know(record), activity, now)
        mine = record.id == self._me.config.cluster_id
        return self._as_i_know(record).ended(deadline.reason, now) if deadline and mine else record

    def _as_i_know(self, record: ClusterRecord) -> ClusterRecord:
        """If `up` was killed, nobody has recorded that this machine is up and billing."""
        mine = record.intent(self._me.config.part)
        if mine is None or mine.name != self._me.config.resource or mine.ready_at:
            return record
        return record.with_intent(replace(mine, ready_at=self.booted_at))

    def _deference(self, sentence: _Sentence, controller_alive: bool) -> float:
        """How long others, who can confirm a deletion and record it, get to act first."""
        turn = 30.0 + self._me.worker if self._me.worker else 0.0
        if sentence.cluster is None:
            return _DISOWNED_SECONDS + turn
        if self._me.config.part == "vm":
            on_record = controller_alive and sentence.cluster.tombstone is not None
            return _STUCK_CONTROLLER_SECONDS if on_record else SAVE_SECONDS + 30
        return (20.0 if sentence.cluster.intent("vm") else 5.0) + turn

    def _carry_out(self, sentence: _Sentence) -> None:
        log.warning("deleting %s: %s", self._me.config.resource, sentence.reason)
        cluster, on_tpu = sentence.cluster, self._me.config.part == "tpu"
        if cluster:
            with contextlib.suppress(Unreachable):
                self._notifier.ended(cluster.ended(sentence.reason, sentence.since))
        for other in cluster.intents if cluster else ():
            try:
                if other.name != self._me.config.resource:
                    self._deleter.delete_other(other.part, other.zone, other.name)
            except Unreachable as error:
                log.warning("could not delete %s: %s", other.name, error)
                # The controller is cheap, and stays for as long as the slice needs it.
                if not on_tpu:
                    return
        try:
            self._deleter.delete_self()
        except Unreachable as error:
            log.warning("could not delete this machine: %s", error)
