"""The one loop: observe, decide, record, act. Its callers say when it has gone far enough."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from tpuctl import errors
from tpuctl.cloud.client import Cloud
from tpuctl.cluster.reconcile import backoff
from tpuctl.cluster.reconcile.clock_skew import without_future_times
from tpuctl.cluster.reconcile.decide import (
    Answer,
    Decision,
    Observation,
    decide,
)
from tpuctl.cluster.reconcile.lease import Lease
from tpuctl.cluster.reconcile.memory_store import MemoryStore
from tpuctl.cluster.reconcile.observe import Observer
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import decode, encode
from tpuctl.protocol.bucket.store import PreconditionFailed, Store
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord, SliceId
from tpuctl.protocol.limits import SEND_CREATE_SECONDS, UNANSWERED_CREATE_SECONDS
from tpuctl.resources.machines import Observed, ResourceClient
from tpuctl.resources.validation import validate

POLL_SECONDS = 1.0
WAITING_POLL_SECONDS = 5.0
_HELD_SECONDS = 60.0
_REFUSED_SECONDS = 5.0
"""Enough that one stray 403 does not end a command."""

RECORD = ""
"""The key, among resource names, of trouble with the record itself."""


class Policy(Protocol):
    """What one caller wants of the reconciler. There are three: `up`, deletion, the supervisor."""

    def desired(self, stored: ClusterRecord | None) -> ClusterRecord | None:
        """The record to work toward. None makes the step do nothing."""

    def may_create(self, record: ClusterRecord) -> bool:
        return False

    def before_create(self, record: ClusterRecord) -> None:
        """Called once the creates are recorded. If it raises, they are not sent."""
        return

    def may_delete(self, record: ClusterRecord, resource: ResourceRecord) -> bool:
        return True


@dataclass(frozen=True)
class ApiError:
    """Calls about one thing have been failing."""

    since: float
    error: errors.TpuctlError

    def hopeless(self, now: float) -> bool:
        if isinstance(self.error, errors.PermissionDenied):
            return now > self.since + _REFUSED_SECONDS
        if isinstance(self.error, errors.SetupError | errors.NotFound):
            return now > self.since + 10
        # Anything else is Google saying "not now", as it does of a node that is being created.
        return now > self.since + (120 if isinstance(self.error, errors.Unavailable) else 900)


@dataclass(frozen=True)
class Situation:
    record: ClusterRecord | None
    """As stored at the end of the step. None if there is none."""
    observations: Mapping[str, Observation]
    unavailable: Mapping[SliceId, errors.TpuctlError]
    at: float

    @property
    def pause(self) -> float:
        """Until the next step: longer while all that is left is a wait, which can last hours."""
        record = self.record
        if record is None:
            return POLL_SECONDS
        for resource in record.resources:
            seen = (
                observation.seen if (observation := self.observations.get(resource.name)) else None
            )
            queued = seen and (seen.held or (seen.phase == "waiting" and not resource.retired))
            begun = self.at > resource.sent_at + WAITING_POLL_SECONDS
            if not (resource.phase == "ready" or (queued and begun)):
                return POLL_SECONDS
        due = (backoff.due_at(record, s) for s in record.specs if not record.resource(s.slice_id))
        return POLL_SECONDS if any(at <= self.at for at in due) else WAITING_POLL_SECONDS


class Reconciler:
    def __init__(self, cloud: Cloud, store: Store, clock: Clock) -> None:
        self._cloud, self._store, self._clock = cloud, store, clock
        self._observer = Observer(store, clock)
        self._answers: dict[str, Answer] = {}
        self._deletions: dict[tuple[str, str], str] = {}
        self._held_until: dict[str, float] = {}
        self._accepted: set[str] = set()
        self._late: dict[tuple[str, str], ResourceRecord] = {}
        self.lease = Lease(store, clock)
        self.api_errors: dict[str, ApiError] = {}
        self.last_known: ClusterRecord | None = None

    def step(self, policy: Policy) -> Situation | None:
        """Run one round. Returns None if the record could not be read or written."""
        try:
            stored = self._store.read(paths.CLUSTER)
            source = self._store.location.url(paths.CLUSTER)
            before = decode(ClusterRecord, stored.data, source) if stored else None
            if before and not isinstance(self._store, MemoryStore):
                validate(before, self._store.location)
        except errors.TpuctlError as error:
            self._suffer(RECORD, error)
            return None
        record = policy.desired(before and without_future_times(before, self._clock.time()))
        if record is None:
            self.api_errors.pop(RECORD, None)
            return Situation(None, {}, {}, self._clock.time())
        record = self.last_known = self._with_late(record)
        observations = self._observe(record)
        try:
            decision = self._decide(record, observations, may_create=policy.may_create(record))
            self._record(decision, before, stored.generation if stored else 0)
        except PreconditionFailed:
            return None
        except errors.TpuctlError as error:
            self._suffer(RECORD, error)
            return None
        self.api_errors.pop(RECORD, None)
        for resource in decision.deletes:
            seen = observations[resource.name].ours
            if seen and policy.may_delete(decision.record, resource):
                self._delete(ResourceClient(self._cloud, decision.record, resource), seen)
        if decision.creates:
            policy.before_create(decision.record)
            self._create(decision)
        return Situation(decision.record, observations, decision.unavailable, self._clock.time())

    def in_memory(self, record: ClusterRecord) -> "Reconciler":
        """One that keeps the record in memory, for deleting when the bucket is of no use."""
        store = MemoryStore(self._store.location)
        store.write(paths.CLUSTER, encode(record))
        other = Reconciler(self._cloud, store, self._clock)
        other._answers, other._accepted = self._answers, self._accepted
        return other

    def _with_late(self, record: ClusterRecord) -> ClusterRecord:
        """Put back what this process sent so late that others had stopped waiting for it."""
        known = {resource.name for resource in record.resources}
        for (cluster, name), resource in self._late.items():
            if cluster == record.id and name not in known:
                record = record.with_resource(replace(resource, retired="its create came too late"))
        return record

    def _observe(self, record: ClusterRecord) -> dict[str, Observation]:
        observations = {}
        for resource in record.resources:
            answer = self._answers.get(resource.name)
            fresh = answer.operation if answer and not resource.answered else None
            try:
                client = ResourceClient(self._cloud, record, resource)
                observation = self._observer.look(client, resource.operation or fresh)
            except errors.TpuctlError as error:
                self._suffer(resource.name, error)
                continue
            if observation.ours is None or not resource.retired or resource.name in self._accepted:
                self.api_errors.pop(resource.name, None)
            accepted = resource.name in self._accepted
            observations[resource.name] = replace(observation, delete_accepted=accepted)
        return observations

    def _decide(
        self, record: ClusterRecord, observations: Mapping[str, Observation], *, may_create: bool
    ) -> Decision:
        now = self._clock.time()
        decision = decide(record, observations, self._answers, now=now, may_create=may_create)
        # The lease is taken only when there is something to create, so a rerun writes nothing.
        if (decision.creates or self.lease.held) and not self.lease.hold():
            return decide(record, observations, self._answers, now=now, may_create=False)
        return decision

    def _record(self, decision: Decision, before: ClusterRecord | None, generation: int) -> None:
        after = decision.record
        remaining = {resource.name for resource in after.resources}
        for resource in before.resources if before else ():
            if resource.name not in remaining:
                self.api_errors.pop(resource.name, None)
                self._answers.pop(resource.name, None)
                self._late.pop((after.id, resource.name), None)
                if resource.role == "tpu":
                    self._observer.declare_lost(ResourceClient(self._cloud, after, resource))
        # Noted first: if the write's reply is lost, or Ctrl-C comes, we still know what we sent.
        for resource in decision.creates:
            self._answers[resource.name] = Answer(resource.sent_at, sent=False)
        if after != before:
            try:
                self._store.write(paths.CLUSTER, encode(after), expect=generation)
            except PreconditionFailed:
                for resource in decision.creates:
                    del self._answers[resource.name]
                raise
        self.last_known = after

    def _create(self, decision: Decision) -> None:
        specs = {spec.slice_id: spec for spec in decision.record.specs}
        for resource in decision.creates:
            client = ResourceClient(self._cloud, decision.record, resource)
            send = client.creation(specs[resource.slice_id], self._store.location)
            # A process that was paused must not send what `down` has stopped waiting for.
            if self._clock.time() > resource.sent_at + SEND_CREATE_SECONDS:
                return
            del self._answers[resource.name]
            try:
                answer = Answer(resource.sent_at, operation=send())
            except errors.Conflict:
                # An earlier create of ours landed, or the name is another's. The labels will tell.
                answer = Answer(resource.sent_at)
            except errors.TpuctlError as error:
                if type(error) is errors.Unavailable:
                    continue
                self._answers[resource.name] = Answer(resource.sent_at, error=error)
                return
            finally:
                if self._clock.time() >= resource.sent_at + UNANSWERED_CREATE_SECONDS:
                    self._late[decision.record.id, resource.name] = resource
            self._answers[resource.name] = answer

    def _delete(self, client: ResourceClient, seen: Observed) -> None:
        name, now = client.resource.name, self._clock.time()
        key = (name, seen.kind)
        try:
            if key in self._deletions:
                operation = client.operation(self._deletions[key], "delete")
                if operation.done:
                    del self._deletions[key]
                if operation.error:
                    raise operation.error
            elif not seen.held or now >= self._held_until.get(name, 0.0):
                # It is still asked now and then, since nobody knows that `force` cannot work.
                self._held_until[name] = now + _HELD_SECONDS
                if started := client.delete(seen.kind):
                    self._deletions[key] = started
                    self._accepted.add(name)
        except errors.TpuctlError as error:
            # An earlier object's delete may have been accepted, which would hide this failure.
            if not isinstance(error, errors.Unavailable) or key not in self._deletions:
                self._accepted.discard(name)
            if not (seen.held and isinstance(error, errors.Conflict | errors.Rejected)):
                self._suffer(name, error)

    def _suffer(self, name: str, error: errors.TpuctlError) -> None:
        known = self.api_errors.get(name)
        self.api_errors[name] = ApiError(known.since if known else self._clock.time(), error)
