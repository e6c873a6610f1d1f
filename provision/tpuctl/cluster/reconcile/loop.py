"""The reconciler: observe, decide, record, act. Callers repeat `step` until they are done."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from tpuctl import errors
from tpuctl.cluster.reconcile import backoff
from tpuctl.cluster.reconcile.clock_skew import without_future_times
from tpuctl.cluster.reconcile.decide import CreateResponse, Decision, Observation, decide
from tpuctl.cluster.reconcile.lease import Lease
from tpuctl.cluster.reconcile.memory_store import MemoryStore
from tpuctl.cluster.reconcile.observe import Observer
from tpuctl.parallel import parallel_map
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import decode, encode
from tpuctl.protocol.bucket.store import PreconditionFailed, Store, write_record_once
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.limits import SEND_CREATE_SECONDS, UNANSWERED_CREATE_SECONDS
from tpuctl.protocol.machine_spec import ROLES, SliceId
from tpuctl.resources.machines import Observed, ResourceClient
from tpuctl.resources.validation import validate
from tpuctl.session import Session

POLL_SECONDS = 1.0
WAITING_POLL_SECONDS = 5.0
_SLICES_PER_SECOND = 8
"""How many slices are read in a second at most, to stay well within Google's rate limits."""
_BLOCKED_RETRY_SECONDS = 60.0
_DENIED_SECONDS = 5.0
"""Long enough that a single 403 does not end a command."""

RECORD = ""
"""The key, among resource names, for errors in reading or writing the record."""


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
    """API calls for one resource have been failing since a time."""

    since: float
    error: errors.TpuctlError

    def is_fatal(self, now: float) -> bool:
        if isinstance(self.error, errors.PermissionDenied):
            return now > self.since + _DENIED_SECONDS
        if isinstance(self.error, errors.SetupError | errors.NotFound):
            return now > self.since + 10
        # Anything else is Google saying "not now", as it does of a node that is being created.
        return now > self.since + (120 if isinstance(self.error, errors.Unavailable) else 900)


@dataclass(frozen=True)
class StepResult:
    record: ClusterRecord | None
    """As stored at the end of the step. None if there is none."""
    observations: Mapping[str, Observation]
    unavailable: Mapping[SliceId, errors.TpuctlError]
    at: float

    def seen(self, resource: ResourceRecord | None) -> Observed | None:
        """None if it does not exist, or could not be read."""
        observation = self.observations.get(resource.name) if resource else None
        return observation.seen if observation else None

    @property
    def pause(self) -> float:
        """Seconds until the next step. Longer during a wait for capacity, which can last hours."""
        if (record := self.record) is None:
            return POLL_SECONDS
        return max(self._pause(record), shortest_pause(record))

    def _pause(self, record: ClusterRecord) -> float:
        for resource in record.resources:
            seen = self.seen(resource)
            waiting = seen and seen.phase == "waiting" and not resource.retired
            queued = waiting or (seen and seen.delete_blocked)
            waited = self.at > resource.sent_at + WAITING_POLL_SECONDS
            if not (resource.phase == "ready" or (queued and waited)):
                return POLL_SECONDS
        absent = (spec for spec in record.wanted_specs if not record.resource(spec.slice_id))
        sought = (
            s for s in absent if s.role in self.unavailable or not backoff.exhausted(record, s)
        )
        due = any(backoff.due_at(record, spec) <= self.at for spec in sought)
        return POLL_SECONDS if due else WAITING_POLL_SECONDS


def shortest_pause(record: ClusterRecord) -> float:
    return len(record.tpus) / _SLICES_PER_SECOND


class Reconciler:
    def __init__(self, session: Session, store: Store) -> None:
        self._session, self._store = session, store
        self._cloud, self._clock = session.cloud, session.clock
        self._observer = Observer(store, session.clock)
        self._responses: dict[str, CreateResponse] = {}
        self._deletions: dict[tuple[str, str], str] = {}
        self._retry_delete_at: dict[str, float] = {}
        self._deletes_accepted: set[str] = set()
        self._late_creates: dict[tuple[str, str], ResourceRecord] = {}
        self.lease = Lease(store, session.clock)
        self.api_errors: dict[str, ApiError] = {}
        self.last_known: ClusterRecord | None = None

    def step(self, policy: Policy) -> StepResult | None:
        """Run one round. Returns None if the record could not be read or written."""
        try:
            stored = self._store.read(paths.CLUSTER)
            source = self._store.location.url(paths.CLUSTER)
            before = decode(ClusterRecord, stored.data, source) if stored else None
            if before and not isinstance(self._store, MemoryStore):
                validate(before, self._store.location)
        except errors.TpuctlError as error:
            self._note_error(RECORD, error)
            return None
        record = policy.desired(before and without_future_times(before, self._clock.time()))
        if record is None:
            self.api_errors.pop(RECORD, None)
            return StepResult(None, {}, {}, self._clock.time())
        record = self.last_known = self._with_late_creates(record)
        observations = self._observe(record)
        try:
            decision = self._decide(record, observations, may_create=policy.may_create(record))
            self._record(decision, before, stored.generation if stored else 0)
        except PreconditionFailed:
            return None
        except errors.TpuctlError as error:
            self._note_error(RECORD, error)
            return None
        self.api_errors.pop(RECORD, None)

        def delete(resource: ResourceRecord) -> None:
            seen = observations[resource.name].ours
            if seen and policy.may_delete(decision.record, resource):
                self._delete(ResourceClient(self._cloud, decision.record, resource), seen)

        _for_each(delete, decision.deletes)
        if decision.creates:
            policy.before_create(decision.record)
            self._create(decision)
        return StepResult(decision.record, observations, decision.unavailable, self._clock.time())

    def in_memory(self, record: ClusterRecord) -> "Reconciler":
        """A reconciler that keeps the record in memory, to delete without a working bucket."""
        store = MemoryStore(self._store.location)
        store.write(paths.CLUSTER, encode(record))
        other = Reconciler(self._session, store)
        other._responses, other._deletes_accepted = self._responses, self._deletes_accepted
        return other

    def _with_late_creates(self, record: ClusterRecord) -> ClusterRecord:
        """Restore, for deletion, creates that were sent after others stopped waiting for them."""
        known = {resource.name for resource in record.resources}
        for (cluster, name), resource in self._late_creates.items():
            if cluster == record.id and name not in known:
                record = record.with_resource(replace(resource, retired="it was created too late"))
        return record

    def _observe(self, record: ClusterRecord) -> dict[str, Observation]:
        observations = {}

        def observe(resource: ResourceRecord) -> None:
            response = self._responses.get(resource.name)
            new_operation = response.operation if response and not resource.answered else None
            try:
                client = ResourceClient(self._cloud, record, resource)
                observation = self._observer.observe(client, resource.operation or new_operation)
            except errors.TpuctlError as error:
                self._note_error(resource.name, error)
                return
            if (
                observation.ours is None
                or not resource.retired
                or resource.name in self._deletes_accepted
            ):
                self.api_errors.pop(resource.name, None)
            accepted = resource.name in self._deletes_accepted
            observations[resource.name] = replace(observation, delete_accepted=accepted)

        _for_each(observe, record.resources)
        return observations

    def _decide(
        self, record: ClusterRecord, observations: Mapping[str, Observation], *, may_create: bool
    ) -> Decision:
        now = self._clock.time()
        decision = decide(record, observations, self._responses, now=now, may_create=may_create)
        # The lease is taken only when there is something to create, so a rerun writes nothing.
        if (decision.creates or self.lease.held) and not self.lease.hold():
            return decide(record, observations, self._responses, now=now, may_create=False)
        return decision

    def _record(self, decision: Decision, before: ClusterRecord | None, generation: int) -> None:
        after = decision.record
        remaining = {resource.name for resource in after.resources}
        for resource in before.resources if before else ():
            if resource.name not in remaining:
                self.api_errors.pop(resource.name, None)
                self._responses.pop(resource.name, None)
                self._late_creates.pop((after.id, resource.name), None)
                if resource.role == "tpu":
                    self._observer.end_lost_attempts(ResourceClient(self._cloud, after, resource))
        if before and before.id != after.id and before.charges:
            write_record_once(self._store, paths.earlier(before.id), before.as_history())
        # Noted first: if the write's reply is lost, or Ctrl-C comes, we still know what we sent.
        for resource in decision.creates:
            self._responses[resource.name] = CreateResponse(resource.sent_at, sent=False)
        if after != before:
            try:
                self._store.write(paths.CLUSTER, encode(after), expect=generation)
            except PreconditionFailed:
                for resource in decision.creates:
                    del self._responses[resource.name]
                raise
        self.last_known = after

    def _create(self, decision: Decision) -> None:
        record = decision.record
        specs = {spec.slice_id: spec for spec in record.specs}
        for role in ROLES:
            sends = {
                new: ResourceClient(self._cloud, record, new).creation(
                    specs[new.slice_id], self._store.location
                )
                for new in decision.creates
                if new.role == role
            }
            # Before the threads start, since they go on after Ctrl-C.
            for new in sends:
                del self._responses[new.name]
            accepted = parallel_map(lambda item: self._send(record, *item), sends.items())
            # No controller is made for a cluster that may get no TPU.
            if accepted and not any(accepted):
                return

    def _send(self, record: ClusterRecord, new: ResourceRecord, send: Callable[[], str]) -> bool:
        """Returns False if it is certain to create nothing."""
        # A process that was paused must not send what `down` has stopped waiting for.
        if self._clock.time() > new.sent_at + SEND_CREATE_SECONDS:
            self._responses[new.name] = CreateResponse(new.sent_at, sent=False)
            return False
        try:
            response = CreateResponse(new.sent_at, operation=send())
        except errors.Conflict:
            # An earlier create of ours landed, or the name is taken. The labels show which.
            response = CreateResponse(new.sent_at)
        except errors.TpuctlError as error:
            if type(error) is errors.Unavailable:
                return True
            response = CreateResponse(new.sent_at, error=error)
        finally:
            if self._clock.time() >= new.sent_at + UNANSWERED_CREATE_SECONDS:
                self._late_creates[record.id, new.name] = new
        self._responses[new.name] = response
        return response.error is None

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
            elif not seen.delete_blocked or now >= self._retry_delete_at.get(name, 0.0):
                # A blocked delete is still tried once a minute, since `force` may work.
                self._retry_delete_at[name] = now + _BLOCKED_RETRY_SECONDS
                if started := client.delete(seen.kind):
                    self._deletions[key] = started
                    self._deletes_accepted.add(name)
        except errors.TpuctlError as error:
            # An earlier object's delete may have been accepted, which would hide this failure.
            if not isinstance(error, errors.Unavailable) or key not in self._deletions:
                self._deletes_accepted.discard(name)
            if not (seen.delete_blocked and isinstance(error, errors.Conflict | errors.Rejected)):
                self._note_error(name, error)

    def _note_error(self, name: str, error: errors.TpuctlError) -> None:
        known = self.api_errors.get(name)
        self.api_errors[name] = ApiError(known.since if known else self._clock.time(), error)


def _for_each(work: Callable[[ResourceRecord], None], resources: Sequence[ResourceRecord]) -> None:
    """The slices at once, and then the controller."""
    for role in ROLES:
        parallel_map(work, [resource for resource in resources if resource.role == role])
