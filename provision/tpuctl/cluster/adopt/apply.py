"""Applies `up --adopt`: checks the hosts, records the cluster, and installs the agent.

Each step can be repeated, so another `up` finishes one that was killed, and `down` undoes it.
"""

import contextlib
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tpuctl import errors
from tpuctl.cloud.models import Machine
from tpuctl.cluster import lookup
from tpuctl.cluster.adopt import claims, probe, release
from tpuctl.cluster.adopt.claims import Claim
from tpuctl.cluster.adopt.hosts import AdoptedHosts
from tpuctl.cluster.adopt.plan import already_adopted
from tpuctl.cluster.down.teardown import Teardown
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.limits import await_acknowledgement
from tpuctl.cluster.lookup import Cache, ClusterRef
from tpuctl.cluster.up import policy, races
from tpuctl.cluster.up.plan import Plan
from tpuctl.config.limit_change import LimitChange
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord, decode, encode
from tpuctl.protocol.bucket.store import PreconditionFailed, read_record, update_record
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.formatting import duration, workers
from tpuctl.protocol.hosts import HEARTBEAT_TIMEOUT_SECONDS, read_hosts
from tpuctl.protocol.machine_spec import ROLES, ExternalTpu
from tpuctl.protocol.notify import Notifier
from tpuctl.protocol.runs.store import RunStore
from tpuctl.resources import bootstrap, bucket, checksums
from tpuctl.resources.machine_request import host_config
from tpuctl.resources.validation import validate
from tpuctl.session import Session
from tpuctl.units import count

_POLL_SECONDS = 0.5
_NODE_SECONDS = 10.0


class Adopter:
    def __init__(self, session: Session, plan: Plan, tpu: ExternalTpu, on_event: OnEvent) -> None:
        self._session, self._plan, self._on_event = session, plan, on_event
        (self._spec,), location = plan.record.specs, plan.location
        self._claim = Claim(
            plan.record.name, location.bucket, tpu.name, self._spec.zones[0], tpu.id
        )
        self._store = session.store(location)
        self._integrity = Integrity(session, location, plan.bucket)
        self._has_bucket = False

    def run(self) -> ClusterRecord:
        session, plan = self._session, self._plan
        if plan.leftovers:
            reason = "its TPU was gone"
            Teardown(session, self._on_event).run(
                plan.leftovers, ROLES, reason=reason, keep_bucket=True
            )
        node = self._ready_node()
        try:
            record = self._adopt(node)
        except BadRecord as error:
            raise lookup.unreadable(error) from error
        except KeyboardInterrupt:
            self._roll_back("`up` was interrupted")
            raise errors.Interrupted("Interrupted.", cause="", remedy="") from None
        except errors.TpuctlError as error:
            self._roll_back(f"`up` failed: {error.summary}")
            raise
        if not plan.new and plan.limits != LimitChange():
            await_acknowledgement(session, self._store, record, self._on_event)
        with contextlib.suppress(errors.TpuctlError):
            notifier = Notifier(self._store, session.clock)
            if failure := notifier.ready(self._integrity.notifiable(record)):
                self._on_event(Event("cluster", failure, "warning"))
        return record

    def _adopt(self, node: Machine) -> ClusterRecord:
        session, plan, claim = self._session, self._plan, self._claim
        hosts = AdoptedHosts(session, claim, node, self._on_event)
        self._on_event(Event("tpu", f"checking the hosts of {claim.tpu} over SSH"))
        replies = hosts.run("probe")
        self._on_event(Event("ssh", "", "over"))
        # The servers of a TensorFlow pod, which are Google's, hold its chips all the time.
        must_be_free = not plan.was_up and "-pod" not in self._spec.image
        probe.require_usable(claim, replies, chips_must_be_free=must_be_free)
        record = self._record()
        (resource,) = record.resources
        self._claim_tpu()
        bucket.grant_hosts(session.cloud, plan.location, record.service_account)
        missing = [reply.worker for reply in replies if record.id not in reply.values("running")]
        boots = {h.worker: h.booted_at for h in read_hosts(self._store, resource.name)}
        if missing:
            self._on_event(Event("tpu", f"installing the agent on {count(len(missing), 'host')}"))
            config = encode(host_config(record, self._spec, resource, plan.location)).decode()
            words, agent = (
                ("install", claim.bucket, record.id, config),
                zlib.compress(bootstrap.agent_zipapp()),
            )
            for reply in hosts.run(*words, workers=missing, stdin=agent):
                if reply.error:
                    raise reply.error
        self._wait_for_agents(record, resource, {w: boots[w] for w in missing if w in boots})
        record = self._change(self._established)
        what = f"{count(self._spec.hosts, 'host')}, {claim.zone}"
        self._on_event(Event("tpu", f"{claim.tpu} is ready ({what})", "done"))
        with contextlib.suppress(errors.TpuctlError):
            self._integrity.remove_stale(record)
        return record

    def _ready_node(self) -> Machine:
        claim = self._claim
        node = self._session.cloud.tpu.get(claim.zone, claim.tpu)
        if node and node.id == claim.tpu_id and node.state == "READY":
            return node
        now = f"is now {node.state}" if node and node.id == claim.tpu_id else "was just deleted"
        raise errors.Conflict(
            f"Cannot adopt TPU {claim.tpu}.",
            cause=f"It {now}.",
            remedy="Try again when it is READY.",
        )

    def _record(self) -> ClusterRecord:
        """Create the bucket, and store the cluster's record or this command's changes to it."""
        session, plan, location = self._session, self._plan, self._plan.location
        record, created = replace(plan.record, notify=plan.notify or plan.record.notify), False
        labels = checksums.of_record(record, location)
        labels |= checksums.of_notify(replace(record, notify=plan.notify), location)
        Cache(session).remember(record.name, record.owner, location)
        self._has_bucket = True
        if plan.new:
            created = bucket.create(session.cloud, location, record, labels)
            self._on_event(Event("bucket", f"{location.url()} is ready ({record.region})", "done"))
        self._integrity.approve(labels, stored=created)
        if plan.new:
            self._store_new(record)
            return self._change(lambda stored: stored)
        now = session.clock.time()
        return self._change(
            lambda stored: replace(
                stored,
                limits=plan.limits.applied(stored.limits, now),
                notify=plan.notify or stored.notify,
            )
        )

    def _store_new(self, record: ClusterRecord) -> None:
        spec, now = self._spec, self._session.clock.time()
        stored = self._store.read(paths.CLUSTER)
        if stored and not policy.is_free(decode(ClusterRecord, stored.data, paths.CLUSTER)):
            raise races.conflict(record.name)
        resource = ResourceRecord(
            spec.slice_id,
            record.next_name(spec.slice_id),
            self._claim.zone,
            spec.machine,
            spec.hourly,
            recorded_at=now,
            sent_at=now,
            answered=True,
            ready_at=now,
            price_note=spec.price_note,
            provisioner="adopted",
        )
        record = replace(
            record,
            first_run=max(RunStore(self._store).numbers(), default=0) + 1,
            created_at=now,
            incarnation=record.incarnation + 1,
            resources=(resource,),
            limits=self._plan.limits.applied(record.limits, now),
        )
        try:
            self._store.write(
                paths.CLUSTER, encode(record), expect=stored.generation if stored else 0
            )
        except PreconditionFailed:
            raise races.conflict(record.name) from None

    def _change(self, change: Callable[[ClusterRecord], ClusterRecord]) -> ClusterRecord:
        def checked(stored: ClusterRecord) -> ClusterRecord:
            self._integrity.require(self._alive(stored))
            return change(stored)

        return self._alive(update_record(self._store, ClusterRecord, paths.CLUSTER, checked))

    def _alive(self, stored: ClusterRecord | None) -> ClusterRecord:
        why = races.why_unwanted(stored, self._plan.record.id, ["tpu"])
        if why or stored is None or len(stored.resources) != 1:
            raise races.taken_down(self._claim.cluster, why or "Its record has lost its TPU.")
        validate(stored, self._plan.location)
        return stored

    def _claim_tpu(self) -> None:
        """Each `up` labels its bucket before it lists, so of two, at least one sees the other."""
        session, plan, claim = self._session, self._plan, self._claim
        if not (plan.bucket and claim.labels.items() <= plan.bucket.labels.items()):
            session.cloud.storage.label(claim.bucket, claim.labels)
            discovered = lookup.discover(session, thorough=False)
            discovered.require_complete()
            if other := claims.rival(discovered.refs, claim):
                raise already_adopted(claim, other)
            namesakes = (ref for ref in discovered.refs if ref.name == claim.cluster)
            if any(ref.live and ref.location != plan.location for ref in namesakes):
                raise races.conflict(claim.cluster)

    def _wait_for_agents(
        self, record: ClusterRecord, resource: ResourceRecord, old_boots: Mapping[int, float]
    ) -> None:
        """`old_boots` tells the heartbeats of the agents that have just been replaced."""
        clock, spec, shown = self._session.clock, self._spec, ""
        deadline, node_due = clock.time() + spec.boot_timeout, clock.time() + _NODE_SECONDS
        while True:
            ready = {
                host.worker
                for host in read_hosts(self._store, resource.name)
                if host.booted_at != old_boots.get(host.worker)
                and clock.time() <= host.at + HEARTBEAT_TIMEOUT_SECONDS
            }
            if not (late := [worker for worker in range(spec.hosts) if worker not in ready]):
                return
            if clock.time() >= node_due:
                node_due = clock.time() + _NODE_SECONDS
                with contextlib.suppress(errors.Unavailable):
                    self._alive(read_record(self._store, ClusterRecord, paths.CLUSTER))
                    self._ready_node()
            if clock.time() > deadline:
                raise self._no_heartbeat(record, late)
            waiting = f"waiting for the agents: {len(ready)} of {count(spec.hosts, 'host')} ready"
            if waiting != shown:
                self._on_event(Event("tpu", shown := waiting))
            clock.sleep(_POLL_SECONDS)

    def _no_heartbeat(self, record: ClusterRecord, late: Sequence[int]) -> errors.TpuctlError:
        return errors.BootFailed(
            f"The agent on TPU {self._claim.tpu} did not become ready.",
            cause=f"No heartbeat came from {workers(late)} in {duration(self._spec.boot_timeout)}. "
            f"The hosts probably cannot reach the bucket as {record.service_account}.",
            remedy="A new role can take minutes to work, so try a longer --boot-timeout. Hosts "
            "with no external address need Private Google Access.",
        )

    def _established(self, record: ClusterRecord) -> ClusterRecord:
        (resource,) = record.resources
        reported_at = resource.reported_at or self._session.clock.time()
        record = record.with_resource(replace(resource, reported_at=reported_at))
        return record.with_status(resource.slice_id, established=True)

    def _roll_back(self, reason: str) -> None:
        """A cluster that was there before this command stays."""
        if not (plan := self._plan).new:
            return
        self._on_event(Event("cluster", "Undoing what this command did.", "note"))
        try:
            self._undo(reason)
        except errors.TpuctlError as error:
            unfinished = f"Could not undo all of it. {error.summary}"
            remedy = f"`tpuctl down -n {plan.record.name}` finishes that."
            self._on_event(Event("cluster", f"{unfinished} {remedy}", "warning"))

    def _undo(self, reason: str) -> None:
        session, plan = self._session, self._plan
        ref = ClusterRef(plan.record.name, plan.record.owner, plan.location)
        if self._has_bucket:
            info = bucket.find(session.cloud, plan.location, ref.name)
            ref = lookup.with_record(session, replace(ref, bucket=info))
            if ref.record and ref.record.id != plan.record.id and ref.live:
                # Another `up` has the name. It may be using the same SSH key.
                if ref.record.external == plan.record.external:
                    return
            else:
                Teardown(session, self._on_event).run(
                    [ref], ROLES, reason=reason, keep_bucket=not plan.creates_bucket
                )
                if claims.in_bucket(ref) == self._claim:
                    return
        release.of_unrecorded(session, self._claim, self._on_event)
