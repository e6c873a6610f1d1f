"""Applies the plan of `up`, and rolls back what it created if it fails."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from tpuctl import errors
from tpuctl.cluster import lookup, quota
from tpuctl.cluster.doctor.preflight import hosts_cannot_delete
from tpuctl.cluster.down.teardown import Teardown
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.limits import await_acknowledgement
from tpuctl.cluster.lookup import Cache, ClusterRef, unreadable
from tpuctl.cluster.reconcile.loop import POLL_SECONDS, Policy, Reconciler, StepResult
from tpuctl.cluster.reconcile.progress import ProgressReporter
from tpuctl.cluster.up import policy, races
from tpuctl.cluster.up.claim import Claim
from tpuctl.cluster.up.controller_fallback import ControllerFallback
from tpuctl.cluster.up.plan import Plan
from tpuctl.config.limit_change import LimitChange, powerless
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.limits import read_activity
from tpuctl.protocol.machine_spec import ROLES, Role, role_of_slice
from tpuctl.protocol.notify import Notifier
from tpuctl.protocol.runs.store import RunStore
from tpuctl.resources import bucket, checksums, controller_wheel
from tpuctl.session import Session
from tpuctl.ssh.identity import keys_for_new_machines

_BUSY_SECONDS = 15 * 60.0


class Meanwhile(Protocol):
    """Work that goes on while a new cluster's machines are being created."""

    queued_on: ClusterRef | None
    """Set if it has queued a run, which is no reason to keep the TPU after a failure."""

    def step(self, ref: ClusterRef) -> None: ...

    def abandon(self) -> None:
        """Stop writing to the bucket, since this cluster is being given up."""


class Creator(Policy):
    def __init__(
        self,
        session: Session,
        plan: Plan,
        on_event: OnEvent,
        claim: Claim | None = None,
        meanwhile: Meanwhile | None = None,
    ) -> None:
        """With a `claim`, this is one of several attempts, each in a different region."""
        self._session, self._plan, self._on_event = session, plan, on_event
        self._claim, self._meanwhile, self._has_own_run = claim, meanwhile, False
        self._store = session.store(plan.location)
        self._reconciler = Reconciler(session, self._store)
        self._recorded = self._fully_rolled_back = False
        self._deleted_roles: tuple[Role, ...] | None = None
        self._checked_unique = not plan.new
        self._hosts_granted = not plan.new_roles
        self._busy_since: dict[str, float] = {}
        self._role_pending: set[Role] = set()
        self._integrity = Integrity(session, plan.location, plan.bucket)
        self._fallback = ControllerFallback(session, plan, self._integrity, on_event)

    def run(self) -> ClusterRecord:
        if self._plan.leftovers:
            teardown = Teardown(self._session, self._on_event)
            teardown.run(self._plan.leftovers, ROLES, reason="it had ended", keep_bucket=True)
        try:
            record = self._bring_up()
        except BadRecord as error:
            raise unreadable(error) from error
        except KeyboardInterrupt:
            self._roll_back(None)
            nothing_left = self._plan.new and self._fully_rolled_back
            remedy = "" if nothing_left else "`tpuctl status` shows what is still running."
            raise errors.Interrupted("Interrupted.", cause="", remedy=remedy) from None
        except Exception as error:
            if self._claim and self._claim.park(error, self._plan, self._reconciler):
                raise
            self._roll_back(error.summary if isinstance(error, errors.TpuctlError) else repr(error))
            raise
        finally:
            self._reconciler.lease.release()
        self._announce(record)
        races.require_not_deleted(
            self._session, self._store, record, self._fallback.roles, self._on_event
        )
        return record

    def _bring_up(self) -> ClusterRecord:
        plan = self._plan
        try:
            self._prepare_bucket()
            if plan.shrink:
                plan.shrink.apply(self._session, self._on_event)
            with self._abandoning_on_failure():
                return self._converge()
        except errors.NotFound as error:
            storage = self._session.cloud.storage
            if not bucket.is_own(plan.location) or storage.get(plan.location.bucket):
                raise
            if self._recorded or plan.creates_bucket or not plan.new:
                self._deleted_roles = ROLES
                raise races.taken_down(plan.record.name, "Its bucket was deleted.") from error
        # The `down` of the name's last cluster has finished since the plan was made.
        self._plan = replace(plan, creates_bucket=True)
        self._reconciler = Reconciler(self._session, self._store)
        return self._bring_up()

    @contextlib.contextmanager
    def _abandoning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self._meanwhile:
                self._has_own_run = self._meanwhile.queued_on is not None
                self._meanwhile.abandon()
            raise

    def _prepare_bucket(self) -> None:
        cloud, record, location = self._session.cloud, self._plan.record, self._plan.location
        Cache(self._session).remember(record.name, record.owner, location)
        labels, created = checksums.of_record(record, location), False
        labels |= checksums.of_notify(replace(record, notify=self._plan.notify), location)
        if self._plan.creates_bucket:
            self._on_event(Event("bucket", f"creating {location.url()}"))
            created = bucket.create(cloud, location, record, labels)
        if not self._integrity.approve(labels, stored=created):
            warning = (
                f"You do not have permission to set labels on bucket {location.bucket}, so the "
                "checksums of the cluster's record are stored on this computer. Only this "
                "computer can add machines to the cluster or grant roles for it."
            )
            self._on_event(Event("bucket", warning, "warning"))
        self._on_event(Event("bucket", f"{location.url()} is ready ({record.region})", "done"))
        if "vm" in self._plan.roles and record.settings.internal_ips:
            from tpuctl.cluster import packages

            # Before anything bills, since on a slow line it can take minutes.
            packages.stage_for_controller(self._session, record, self._store, self._on_event)

    def _grant_hosts(self) -> None:
        """Only once the record is ours, since this removes any other cluster's account."""
        if self._hosts_granted:
            return
        location, account = self._plan.location, self._plan.record.service_account
        try:
            bucket.grant_hosts(self._session.cloud, location, account)
        except errors.PermissionDenied:
            if bucket.is_own(location):
                raise
            warning = (
                f"You do not have permission to grant roles on bucket {location.bucket}. "
                f"The hosts will become ready only if {account} has {bucket.HOST_ROLE} on it. "
                f"Orbax also needs {bucket.METADATA_ROLE}."
            )
            self._on_event(Event("bucket", warning, "warning"))
        self._hosts_granted = True

    def _converge(self) -> ClusterRecord:
        reconciler, clock = self._reconciler, self._session.clock
        reporter = ProgressReporter(reconciler, self._on_event)
        staged = False
        while True:
            if self._claim and self._claim.location != self._plan.location:
                self._claim.require_not_deleted()
            result = reconciler.step(self)
            if result:
                self._recorded = True
                reporter.warn_of_failures(result)
                record = self._require_alive(result)
                self._grant_hosts()
                self._require_enforceable_limits(record)
                reporter.report(result)
                # After the creates are sent: the VM takes longer to boot than this to upload.
                if not staged:
                    with contextlib.suppress(errors.Unavailable):
                        if "vm" in self._plan.roles:
                            controller_wheel.stage(self._store, record.id)
                        staged = True
                    with contextlib.suppress(errors.TpuctlError):
                        self._integrity.remove_stale(record)
                if staged and self._is_done(record, result):
                    reporter.clear_slices()
                    self._remove_old_checksums(record)
                    return record
                if staged and self._meanwhile:
                    location = self._plan.location
                    self._meanwhile.step(ClusterRef(record.name, record.owner, location, record))
            for api_error in reconciler.api_errors.values():
                if api_error.is_fatal(clock.time()):
                    raise api_error.error
            clock.sleep(result.pause if result else POLL_SECONDS)

    def _remove_old_checksums(self, record: ClusterRecord) -> None:
        """Again at the end, for the previous TPU's checksum. A failure must not cost the TPU."""
        try:
            self._integrity.remove_stale(record)
        except errors.TpuctlError as error:
            warning = f"{error.summary} The next `up` removes its old checksums."
            self._on_event(Event("bucket", warning, "warning"))

    def desired(self, stored: ClusterRecord | None) -> ClusterRecord | None:
        # Checked at every step, since a job on a ready host could change the record between two.
        if (record := self._planned(stored)) and not record.tombstone:
            self._integrity.require(record)
        return record

    def may_create(self, record: ClusterRecord) -> bool:
        return True

    def before_create(self, record: ClusterRecord) -> None:
        self._require_unique_name(record)
        self._grant_hosts()

    def _planned(self, stored: ClusterRecord | None) -> ClusterRecord | None:
        plan, session, claim = self._plan, self._session, self._claim
        if stored and stored.id == plan.record.id and (self._recorded or plan.new):
            return self._fallback.amend(stored)
        if self._recorded:
            return None
        ours = claim and claim.location == plan.location and claim.holds(stored)
        if not (plan.new and (ours or policy.is_free(stored))):
            return policy.merged_record(plan, stored, session.clock.time())
        first_run = max(RunStore(self._store).numbers(), default=0) + 1
        keys = keys_for_new_machines(session.settings.home, session.owner)
        return policy.new_record(plan, session.clock.time(), first_run, keys)

    def _announce(self, record: ClusterRecord) -> None:
        if not self._plan.new and self._plan.limits != LimitChange():
            await_acknowledgement(self._session, self._store, record, self._on_event)
        if not all(record.status(spec.slice_id).established for spec in record.specs):
            return
        with contextlib.suppress(errors.TpuctlError):
            notifier = Notifier(self._store, self._session.clock)
            if failure := notifier.ready(self._integrity.notifiable(record)):
                self._on_event(Event("cluster", failure, "warning"))

    def _require_unique_name(self, record: ClusterRecord) -> None:
        """Each `up` writes its record before listing, so of two, at least one sees the other."""
        if not self._checked_unique:
            discovered = lookup.discover(self._session, record.name, thorough=False)
            if not isinstance(discovered.gaps.get("bucket"), errors.PermissionDenied):
                discovered.require_complete()
            others = (ref for ref in discovered.refs if ref.location != self._plan.location)
            if any(ref.live and not (ref.record and ref.record.parked) for ref in others):
                raise races.conflict(record.name)
            self._checked_unique = True

    def _require_alive(self, result: StepResult) -> ClusterRecord:
        record = result.record
        why = races.why_unwanted(record, self._plan.record.id, self._fallback.roles)
        if why or record is None:
            ended = races.why_unwanted(record, self._plan.record.id)
            self._deleted_roles = ROLES if ended else ()
            raise races.taken_down(self._plan.record.name, why)
        for slice_id, failure in result.unavailable.items():
            role = role_of_slice(slice_id)
            gone = all(resource.role != role for resource in record.resources)
            if role == "vm" and self._fallback.handles(record, failure):
                continue
            # A TPU that a run is waiting for is not rolled back, so wait for its deletion.
            if role in self._plan.new_roles or (role in self._plan.roles and gone):
                spec = record.spec(slice_id)
                raise quota.explained(self._session.cloud, failure, spec) if spec else failure
        return record

    def _require_enforceable_limits(self, record: ClusterRecord) -> None:
        """Fail at once if the hosts cannot delete themselves and no new role is pending."""
        for role in set(self._plan.new_roles) - self._role_pending if record.limits.any_set else ():
            if any(each.role == role and each.may_delete is False for each in record.resources):
                if hosts_cannot_delete(self._session, record, role):
                    raise powerless(record)
                self._role_pending.add(role)

    def _is_done(self, record: ClusterRecord, result: StepResult) -> bool:
        """Raises if a machine was ready and is now stopped, or has long been in another state."""
        roles, now = self._fallback.roles, self._session.clock.time()
        if policy.is_done(record, result, roles, detach=self._plan.detach):
            return not self._fallback.pending(record)
        for resource in record.resources:
            role, seen = resource.role, result.seen(resource)
            if role in roles and resource.phase == "ready" and seen and seen.phase != "ready":
                since = self._busy_since.setdefault(resource.name, now)
                if seen.state in ("STOPPED", "SUSPENDED") or now > since + _BUSY_SECONDS:
                    raise errors.Conflict(
                        f"{resource.name} is {seen.state}.",
                        cause="`up` does not replace a machine that may still have your files.",
                        remedy=f"Start it with gcloud, or run `tpuctl delete-{role}` and then "
                        "`tpuctl up` again.",
                    )
        return False

    def _roll_back(self, failure: str | None) -> None:
        """`failure` says what went wrong. It is None after Ctrl-C."""
        self._delete_created(failure)
        if self._plan.new and races.why_unwanted(self._reconciler.last_known, self._plan.record.id):
            self._integrity.withdraw(self._plan.record.id)

    def _delete_created(self, failure: str | None) -> None:
        plan, record = self._plan, self._reconciler.last_known
        if not (plan.new_roles or self._deleted_roles is not None):
            return
        if not (record or plan.creates_bucket):
            return
        if record and record.id != plan.record.id:
            record = None
        roles, self._fully_rolled_back = (*plan.new_roles, *(self._deleted_roles or ())), True
        if record and "tpu" in roles and not self._deleted_roles and self._in_use(record):
            roles, self._fully_rolled_back = tuple(role for role in roles if role != "tpu"), False
            warning = "A run has started on the TPU, so it was kept. It bills until `tpuctl down`."
            self._on_event(Event("tpu", warning, "warning"))
        self._on_event(Event("cluster", "Deleting what this command created.", "note"))
        ref = ClusterRef(plan.record.name, plan.record.owner, plan.location, record)
        reason = f"`up` failed: {failure}" if failure else "`up` was interrupted"
        bucket_existed = not (plan.creates_bucket or (plan.new and plan.location.prefix))
        try:
            Teardown(self._session, self._on_event).run(
                [ref], roles, reason=reason, keep_bucket=bucket_existed, reconciler=self._reconciler
            )
        except errors.StillBilling as error:
            if failure is None and isinstance(error.__cause__, errors.Interrupted):
                error.cause = "The cleanup was interrupted."
            else:
                first = failure or "Interrupted."
                error.cause = f"{first}\nThe cleanup also failed. {error.cause}"
            raise

    def _in_use(self, record: ClusterRecord) -> bool:
        try:
            established = record.status("tpu").established and not self._has_own_run
            return established and read_activity(self._store, record.first_run).busy
        except (errors.TpuctlError, BadRecord):
            return False
