"""`up`: carry out a plan, and take back what it began if it fails."""

import contextlib
from dataclasses import replace

from tpuctl import errors
from tpuctl.cluster import discovery, doctor, quota
from tpuctl.cluster.discovery import Cache, ClusterRef, unreadable
from tpuctl.cluster.down.teardown import Teardown
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.limits import await_acknowledgement
from tpuctl.cluster.reconcile.loop import POLL_SECONDS, Reconciler, Situation
from tpuctl.cluster.reconcile.progress import Narrator
from tpuctl.cluster.up import races
from tpuctl.cluster.up.claim import Claim
from tpuctl.cluster.up.controller_fallback import ControllerFallback
from tpuctl.cluster.up.plan import Plan
from tpuctl.config.parse import LimitChange, powerless
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.cluster import ROLES, ClusterRecord, MachineSpec, Role, role_of_slice
from tpuctl.protocol.limits import read_activity
from tpuctl.protocol.notify import Notifier
from tpuctl.protocol.runs.store import RunStore
from tpuctl.resources import bucket, checksums, release
from tpuctl.session import Session
from tpuctl.ssh.identity import keys_for_new_machines

_BUSY_SECONDS = 15 * 60.0


class Launch:
    def __init__(
        self, session: Session, cluster_plan: Plan, on_event: OnEvent, claim: Claim | None = None
    ) -> None:
        """With a `claim`, this is one of several launches, each in a region of its own."""
        self._session, self._plan, self._on_event = session, cluster_plan, on_event
        self._claim = claim
        self._store = session.store(cluster_plan.location)
        self._reconciler = Reconciler(session.cloud, self._store, session.clock)
        self._recorded = self._all_undone = False
        self._overtaken_roles: tuple[Role, ...] | None = None
        self._looked_for_rivals = not cluster_plan.new
        self._admitted = not cluster_plan.fresh
        self._busy_since: dict[str, float] = {}
        self._grant_awaited: set[Role] = set()
        self._integrity = Integrity(session, cluster_plan.location, cluster_plan.bucket)
        self._fallback = ControllerFallback(session, cluster_plan, self._integrity, on_event)

    def run(self) -> ClusterRecord:
        if self._plan.leftovers:
            teardown = Teardown(self._session, self._on_event)
            teardown.run(self._plan.leftovers, ROLES, reason="it had ended", keep_bucket=True)
        try:
            record = self._bring_up()
        except BadRecord as error:
            raise unreadable(error) from error
        except KeyboardInterrupt:
            self._roll_back("`up` was interrupted", "Interrupted.")
            raise errors.Interrupted(
                "Interrupted.",
                cause="",
                remedy=""
                if self._plan.new and self._all_undone
                else "`tpuctl status` shows what is still up.",
            ) from None
        except Exception as error:
            if self._claim and self._claim.park(error, self._plan, self._reconciler):
                raise
            said = f"{error.problem} {error.cause}" if isinstance(error, errors.TpuctlError) else ""
            self._roll_back(f"`up` failed: {said or repr(error)}", said or repr(error))
            raise
        finally:
            self._reconciler.lease.release()
        self._welcome(record)
        races.require_standing(
            self._session, self._store, record, self._fallback.roles, self._on_event
        )
        return record

    def _bring_up(self) -> ClusterRecord:
        plan = self._plan
        try:
            self._prepare_bucket()
            return self._converge()
        except errors.NotFound as error:
            if not bucket.is_own(plan.location) or self._bucket_exists():
                raise
            if self._recorded or plan.creates_bucket or not plan.new:
                self._overtaken_roles = ROLES
                raise self._overtaken("Its bucket was deleted.") from error
        # The `down` of the name's last cluster has finished since the plan was made.
        self._plan = replace(plan, creates_bucket=True)
        self._reconciler = Reconciler(self._session.cloud, self._store, self._session.clock)
        return self._bring_up()

    def _bucket_exists(self) -> bool:
        return self._session.cloud.storage.get(self._plan.location.bucket) is not None

    def _prepare_bucket(self) -> None:
        cloud, record, location = self._session.cloud, self._plan.record, self._plan.location
        Cache(self._session).remember(record.name, record.owner, location)
        asked, made = checksums.of_record(record, location), False
        asked |= checksums.of_notify(replace(record, notify=self._plan.notify), location)
        if self._plan.creates_bucket:
            self._on_event(Event("bucket", f"creating {location.url()}"))
            made = bucket.create(cloud, location, record, asked)
        if not self._integrity.approve(asked, stored=made):
            warning = (
                f"You may not label {location.bucket}, so only this laptop can tell that the "
                "cluster's record is unchanged. No other will add machines or grant roles for it."
            )
            self._on_event(Event("bucket", warning, "warning"))
        self._on_event(Event("bucket", f"{location.url()} is ready ({record.region})", "done"))
        if "vm" in self._plan.roles and record.settings.internal_ips:
            from tpuctl.cluster import packages

            # Before anything bills, since on a slow line it can take minutes.
            packages.stage_for_controller(self._session, record, self._store, self._on_event)

    def _admit_hosts(self) -> None:
        """Only once the record is ours, since this puts any other cluster's account out."""
        if self._admitted:
            return
        location, account = self._plan.location, self._plan.record.service_account
        try:
            bucket.admit_hosts(self._session.cloud, location, account)
        except errors.PermissionDenied:
            if bucket.is_own(location):
                raise
            warning = (
                f"You may not change who can use {location.bucket}. The hosts will become "
                f"ready only if {account} has {bucket.HOST_ROLE} on it. "
                f"Orbax also needs {bucket.METADATA_ROLE}."
            )
            self._on_event(Event("bucket", warning, "warning"))
        self._admitted = True

    def _before_create(self, record: ClusterRecord) -> None:
        self._yield_to_rival(record)
        self._admit_hosts()

    def _converge(self) -> ClusterRecord:
        reconciler, clock = self._reconciler, self._session.clock
        narrator = Narrator(reconciler, self._on_event)
        staged = False
        while True:
            if self._claim and self._claim.location != self._plan.location:
                self._claim.require_standing()
            situation = reconciler.step(
                self._checked, may_create=lambda _: True, before_create=self._before_create
            )
            if situation:
                self._recorded = True
                narrator.warn(situation)
                record = self._require_alive(situation)
                self._admit_hosts()
                self._require_limits_kept(record)
                narrator.tell(situation)
                # After the creates have left: the VM takes longer to boot than this to upload.
                if not staged:
                    with contextlib.suppress(errors.Unavailable):
                        if "vm" in self._plan.roles:
                            release.stage(self._store, record.id)
                        staged = True
                    with contextlib.suppress(errors.TpuctlError):
                        self._integrity.settle(record)
                if staged and self._arrived(record, situation):
                    self._settle(record)
                    return record
            for api_error in reconciler.api_errors.values():
                if api_error.hopeless(clock.time()):
                    raise api_error.error
            clock.sleep(situation.pause if situation else POLL_SECONDS)

    def _settle(self, record: ClusterRecord) -> None:
        """Again at the end, when the last slice's checksum can go. A failure is not worth a TPU."""
        try:
            self._integrity.settle(record)
        except errors.TpuctlError as error:
            warning = f"{error.problem} {error.cause} The next `up` removes its old checksums."
            self._on_event(Event("bucket", warning, "warning"))

    def _checked(self, stored: ClusterRecord | None) -> ClusterRecord | None:
        """At every step, since a job on a host that is up could change it between two."""
        if (record := self._amend(stored)) and not record.tombstone:
            self._integrity.require(record)
        return record

    def _amend(self, stored: ClusterRecord | None) -> ClusterRecord | None:
        plan = self._plan
        if stored and stored.id == plan.record.id and (self._recorded or plan.new):
            return self._fallback.amend(stored)
        if self._recorded:
            return None
        free = stored is None or (stored.tombstone and not stored.resources)
        if self._claim and self._claim.location == plan.location:
            free = self._claim.yields_to_us(stored)
        if plan.new and free:
            first_run = max(RunStore(self._store).numbers(), default=0) + 1
            now = self._session.clock.time()
            record = replace(plan.record, first_run=first_run, created_at=now)
            for spec in record.specs:
                record = self._asking_for(record, spec)
            keys = keys_for_new_machines(self._session.settings.home, record.owner)
            return self._with_settings(replace(record, ssh_keys=keys))
        if stored is None:
            raise self._overtaken("Its record is gone.")
        if stored.id != plan.record.id:
            raise self._rival()
        if stored.tombstone:
            return stored
        for spec in plan.record.specs:
            present = stored.spec(spec.slice_id)
            if present and (present.machine, present.capacity) != (spec.machine, spec.capacity):
                raise self._rival()
            resource = stored.resource(spec.slice_id)
            arrived = resource and resource.reported and spec.role not in plan.broken
            if spec.role in plan.joined:
                stored = self._asking_for(stored, present) if present and plan.wait else stored
            elif spec.role in plan.roles and not (present and arrived):
                established = plan.record.status(spec.slice_id).established and present is not None
                stored = stored.without(spec.slice_id)
                stored = stored.with_status(spec.slice_id, established=established)
                stored = self._asking_for(stored, present or spec)
        return self._with_settings(stored)

    def _asking_for(self, record: ClusterRecord, spec: MachineSpec) -> ClusterRecord:
        """With the spec in it, and the wait counted from now."""
        plan = self._plan
        until = self._session.clock.time() + plan.wait if plan.wait else 0.0
        if spec.role in plan.joined:
            until = max(until, record.status(spec.slice_id).wait_until)
        else:
            detached = plan.detach and spec.role == "tpu"
            spec = replace(spec, wait=max(spec.wait, plan.wait), detached=detached)
        return record.with_spec(spec).with_status(spec.slice_id, wait_until=until)

    def _with_settings(self, record: ClusterRecord) -> ClusterRecord:
        limits = self._plan.limits.applied(record.limits, self._session.clock.time())
        return replace(record, limits=limits, notify=self._plan.notify or record.notify)

    def _welcome(self, record: ClusterRecord) -> None:
        if not self._plan.new and self._plan.limits != LimitChange():
            await_acknowledgement(self._session, self._store, record, self._on_event)
        if not all(record.status(spec.slice_id).established for spec in record.specs):
            return
        with contextlib.suppress(errors.TpuctlError):
            notifier = Notifier(self._store, self._session.clock)
            if failure := notifier.ready(self._integrity.notifiable(record)):
                self._on_event(Event("cluster", failure, "warning"))

    def _yield_to_rival(self, record: ClusterRecord) -> None:
        """Each `up` writes its claim before it looks, so of two, at least one sees the other."""
        if not self._looked_for_rivals:
            discovered = discovery.discover(self._session, record.name, thorough=False)
            if not isinstance(discovered.gaps.get("storage"), errors.PermissionDenied):
                discovered.require_complete()
            others = (ref for ref in discovered.refs if ref.location != self._plan.location)
            if any(ref.live and not (ref.record and ref.record.parked) for ref in others):
                raise self._rival()
            self._looked_for_rivals = True

    def _require_alive(self, situation: Situation) -> ClusterRecord:
        record = situation.record
        if record is None or record.id != self._plan.record.id or record.tombstone:
            why = record.tombstone.reason if record and record.tombstone else "its record is gone"
            self._overtaken_roles = ROLES
            raise self._overtaken(f"It ended: {why}.")
        for role in self._fallback.roles:
            if record.spec(role) is None:
                self._overtaken_roles = ()
                raise self._overtaken(record.lost or f"Someone deleted its {role.upper()}.")
        for slice_id, failure in situation.unavailable.items():
            role, gone = role_of_slice(slice_id), not record.resource(slice_id)
            if role == "vm" and self._fallback.handles(record, failure):
                continue
            # No roll-back follows for a slice that a run still waits for, so see its last try gone.
            if role in self._plan.fresh or (role in self._plan.roles and gone):
                spec = record.spec(slice_id)
                raise quota.explained(self._session, failure, spec) if spec else failure
        return record

    def _require_limits_kept(self, record: ClusterRecord) -> None:
        """The hosts' right to delete themselves is waited for only if it may be on its way."""
        for role in set(self._plan.fresh) - self._grant_awaited if record.limits.any_set else ():
            if (resource := record.resource(role)) and resource.may_delete is False:
                if doctor.hosts_lack_delete(self._session, record, role):
                    raise powerless(record)
                self._grant_awaited.add(role)

    def _arrived(self, record: ClusterRecord, situation: Situation) -> bool:
        now, arrived = self._session.clock.time(), not self._fallback.pending(record)
        for role in self._fallback.roles:
            resource = record.resource(role)
            observation = situation.observations.get(resource.name) if resource else None
            if role == "tpu" and self._plan.detach and not (resource and resource.reported):
                # The first answer is waited for, since it may be one that no wait would fix.
                asked = observation and observation.seen and observation.seen.phase != "prepared"
                arrived &= bool(asked or record.failures)
            elif not (resource and resource.phase == "ready" and observation and observation.seen):
                arrived = False
            elif (seen := observation.seen).phase != "ready":
                arrived = False
                since = self._busy_since.setdefault(resource.name, now)
                if seen.state in ("STOPPED", "SUSPENDED") or now > since + _BUSY_SECONDS:
                    raise errors.Conflict(
                        f"{resource.name} is {seen.state}.",
                        cause="`up` never replaces what may still hold your files.",
                        remedy=f"Start it with gcloud, or `tpuctl delete-{role}` and `up` again.",
                    )
        return arrived

    def _roll_back(self, reason: str, said: str) -> None:
        self._take_back(reason, said)
        known = self._reconciler.last_known
        if self._plan.new and not (
            known and known.id == self._plan.record.id and not known.tombstone
        ):
            self._integrity.withdraw(self._plan.record.id)

    def _take_back(self, reason: str, said: str) -> None:
        plan, record = self._plan, self._reconciler.last_known
        if not (plan.fresh or self._overtaken_roles is not None):
            return
        if not (record or plan.creates_bucket):
            return
        if record and record.id != plan.record.id:
            record = None
        roles, self._all_undone = (*plan.fresh, *(self._overtaken_roles or ())), True
        if record and "tpu" in roles and not self._overtaken_roles and self._in_use(record):
            roles, self._all_undone = tuple(role for role in roles if role != "tpu"), False
            warning = "A run has begun on the TPU, so it stays, and bills until `down`."
            self._on_event(Event("tpu", warning, "warning"))
        self._on_event(Event("cluster", "Removing what this `up` began.", "note"))
        ref = ClusterRef(plan.record.name, plan.record.owner, plan.location, record)
        found_there = not (plan.creates_bucket or (plan.new and plan.location.prefix))
        try:
            Teardown(self._session, self._on_event).run(
                [ref], roles, reason=reason, keep_bucket=found_there, reconciler=self._reconciler
            )
        except errors.StillBilling as stuck:
            twice = stuck.cause == said
            stuck.cause = (
                "The clean-up was interrupted."
                if twice
                else f"{said}\nThen the clean-up failed too. {stuck.cause}"
            )
            raise

    def _in_use(self, record: ClusterRecord) -> bool:
        try:
            established = record.status("tpu").established
            return established and read_activity(self._store, record.first_run).busy
        except (errors.TpuctlError, BadRecord):
            return False

    def _rival(self) -> errors.Conflict:
        return errors.Conflict(
            f"Another command changed cluster {self._plan.record.name} just now.",
            cause="This `up` stepped back, so that there are never two slices under one name.",
            remedy="See `tpuctl status`, and run `up` again if need be.",
        )

    def _overtaken(self, cause: str) -> errors.NoCluster:
        return races.taken_down(self._plan.record.name, cause)
