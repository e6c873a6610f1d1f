"""Before an attended `down` changes anything: have every host save, and refuse if one cannot.

The cluster is still whole meanwhile, so after a refusal it can be used, and its run resumes.
"""

import contextlib
from collections.abc import Mapping, Sequence

from tpuctl import errors
from tpuctl.cluster.down import unsaved
from tpuctl.cluster.reconcile.progress import saving_text
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import parallel_map
from tpuctl.protocol import polling
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Store, read_record, write_record
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.hosts import HEARTBEAT_TIMEOUT_SECONDS, HostRecord, read_hosts
from tpuctl.protocol.limits import SAVE_GRACE_SECONDS
from tpuctl.protocol.runs.store import RunStore
from tpuctl.protocol.saving import REQUEST_TTL_SECONDS, SaveRequest, read_request
from tpuctl.resources.machines import ResourceClient
from tpuctl.session import Session, token

ANSWER_SECONDS = 45.0
"""A host that is saving sends a heartbeat every few seconds. Without one for so long it is dead."""
_LOOK_SECONDS = 3.0

Hosts = Mapping[ResourceRecord, Sequence[HostRecord]]


class Drainer:
    def __init__(
        self,
        session: Session,
        store: Store,
        record: ClusterRecord,
        going: Sequence[ResourceRecord],
        on_event: OnEvent,
    ) -> None:
        self._session, self._store, self._on_event = session, store, on_event
        self._record, self._clock = record, session.clock
        self._names = {resource.name for resource in going}
        self._going = [each for each in going if each.ready_at and record.wants(each.name)]
        self._request: SaveRequest | None = None
        self._began = self._renewed_at = self._clock.time()
        self._gone: set[str] = set()

    def run(self, *, purge: bool, bucket_goes: bool, may_end_runs: bool) -> set[str]:
        """Return the names of the resources that can be deleted with no further wait.

        Without `purge`, raises NeedsConsent if that would destroy a file.
        """
        record = self._record
        if not self._going:
            return set()
        try:
            if record.outdated:
                # Its agents know no request. They save once they have read the tombstone.
                self._judge(self._read_hosts(), asked=False, purge=purge)
                return set()
            # Of all that is in a bucket that goes, only a run's log is kept.
            if not bucket_goes or RunStore(self._store).unfinished(record.first_run):
                if (hosts := self._await_answers(patient=not bucket_goes)) is None:
                    return set()
                if not may_end_runs and any(each.role == "tpu" for each in self._going):
                    # `run` queues and then looks for a request, so one of the two sees the other.
                    queued = RunStore(self._store).unfinished(record.first_run)
                    reasons = [f"Run {state.number} was queued just now." for state in queued]
                    errors.require_consent(reasons, yes=False)
                self._judge(hosts, asked=True, purge=purge)
        except errors.NeedsConsent:
            raise
        except (errors.TpuctlError, BadRecord):
            # The hardware bills whether or not its bucket works. The hosts get the usual wait.
            return set()
        return {resource.name for resource in self._going}

    def attend(self) -> None:
        """Tell the hosts that someone is still waiting for their uploads."""
        due = self._clock.time() >= self._renewed_at + REQUEST_TTL_SECONDS / 3
        if due and not self._record.outdated:
            with contextlib.suppress(errors.TpuctlError):
                self._ask()

    def withdraw(self) -> None:
        if self._request:
            # If this fails, the request lapses.
            with contextlib.suppress(errors.TpuctlError):
                self._store.delete(paths.SAVE_REQUEST)

    def _ask(self, others: Sequence[str] = ()) -> SaveRequest:
        self._renewed_at, old = self._clock.time(), self._request
        self._request = SaveRequest(
            old.id if old else token(8),
            tuple(sorted(self._names.union(others, old.resources if old else ()))),
            self._session.owner,
            self._renewed_at + REQUEST_TTL_SECONDS,
        )
        write_record(self._store, paths.SAVE_REQUEST, self._request)
        return self._request

    def _await_answers(self, *, patient: bool) -> Hosts | None:
        """The living hosts, once each has answered or stalled. None if the cluster has ended."""
        request, look_due = self._ask(), self._began + _LOOK_SECONDS
        while True:
            hosts, now = self._read_hosts(), self._clock.time()
            owing = {
                resource: late
                for resource, each in hosts.items()
                if (late := [host for host in each if host.saved_for != request.id])
            }
            moves = (host.uploads.moved_at for each in owing.values() for host in each if patient)
            if not owing or now > max([self._began, *moves]) + SAVE_GRACE_SECONDS:
                return hosts
            if now >= look_due:
                look_due = now + _LOOK_SECONDS
                if not self._still_up(list(owing)):
                    return None
                request = self._keep_asking(request)
                for resource, late in owing.items():
                    self._on_event(Event(resource.role, saving_text(late)))
            self._clock.sleep(polling.reader(now - self._began))

    def _keep_asking(self, request: SaveRequest) -> SaveRequest:
        stored, now = read_request(self._store), self._clock.time()
        if stored and all(stored.asks(name, now) for name in request.resources):
            # Another `down` may have written it since, and an answer to that one is as good.
            self._request = stored
            self.attend()
            return stored
        self._request = None
        return self._ask(stored.resources if stored and now < stored.expires_at else ())

    def _still_up(self, resources: Sequence[ResourceRecord]) -> bool:
        for resource in resources:
            with contextlib.suppress(errors.TpuctlError):
                seen = ResourceClient(self._session.cloud, self._record, resource).observe()
                if seen is None or seen.phase != "ready":
                    self._gone.add(resource.name)
        stored = read_record(self._store, ClusterRecord, paths.CLUSTER)
        return stored is not None and stored.id == self._record.id and not stored.tombstone

    def _read_hosts(self) -> Hosts:
        there = [resource for resource in self._going if resource.name not in self._gone]
        listings = parallel_map(lambda resource: read_hosts(self._store, resource.name), there)
        return {
            resource: [host for host in hosts if self._lives(host)]
            for resource, hosts in zip(there, listings, strict=True)
        }

    def _lives(self, host: HostRecord) -> bool:
        if self._request and host.saved_for == self._request.id:
            return True
        heard_lately = self._began <= host.at + HEARTBEAT_TIMEOUT_SECONDS
        return heard_lately and self._clock.time() <= max(self._began, host.at) + ANSWER_SECONDS

    def _judge(self, hosts: Hosts, *, asked: bool, purge: bool) -> None:
        request_id = self._request.id if self._request and asked else None
        losses: list[str] = []
        for resource, living in hosts.items():
            client = ResourceClient(self._session.cloud, self._record, resource)
            losses += unsaved.left_out(self._store, self._record, resource, living)
            for text in unsaved.credential_files(resource, living):
                self._on_event(Event(resource.role, text, "warning"))
            if request_id:
                losses += unsaved.stalled(resource, living, request_id)
                cut_off, dead = unsaved.silent(client, living, self._clock.time())
                losses += cut_off
                for text in dead:
                    self._on_event(Event(resource.role, text, "warning"))
        # Once a limit has ended the cluster, refusing would keep nothing.
        if losses and not purge and self._still_up(()):
            raise unsaved.refusal(self._record, losses)
