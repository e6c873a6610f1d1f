"""Applies `down`: deletes the machines, then the secrets, then the bucket."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuctl import errors
from tpuctl.cloud.secrets import Secret
from tpuctl.cluster import lookup
from tpuctl.cluster.adopt import claims, release
from tpuctl.cluster.adopt.claims import Claim
from tpuctl.cluster.cost import Spend, spent
from tpuctl.cluster.down.bucket import Kept, delete_or_keep
from tpuctl.cluster.down.delete import Deleter, unwanted
from tpuctl.cluster.down.drain import Drainer
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.reconcile.loop import Reconciler
from tpuctl.cluster.secrets import store
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.adoption import AdoptedTpu
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Store, write_record_once
from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.machine_spec import Role
from tpuctl.protocol.notify import Notifier
from tpuctl.protocol.runs.records import Cancel
from tpuctl.protocol.runs.store import RunStore
from tpuctl.resources import bucket
from tpuctl.resources.machines import NOUNS, cluster_id, role_of
from tpuctl.session import Session


@dataclass(frozen=True)
class Item:
    kind: str
    """"tpu", "vm", "secret", "bucket", or "folder" for its files in a bucket of the user's.

    What remains of a group may be its "policy" or its "template". Of an adopted TPU, only its
    "agent" is ours.
    """
    name: str
    location: str = ""

    @classmethod
    def of(cls, resource: ResourceRecord) -> "Item":
        return cls(resource.role, resource.name, resource.zone)

    @classmethod
    def of_claim(cls, claim: Claim) -> "Item":
        return cls("agent", claim.tpu, claim.zone)

    @classmethod
    def of_secret(cls, secret: Secret) -> "Item":
        return cls("secret", secret.name, secret.location)

    @classmethod
    def of_ref(cls, ref: ClusterRef) -> "Item":
        if ref.location.prefix:
            return cls("folder", ref.location.url())
        return cls("bucket", ref.location.bucket, ref.bucket.location if ref.bucket else "")

    def __str__(self) -> str:
        noun = {**NOUNS, "agent": "tpuctl's agent on TPU"}.get(self.kind, self.kind)
        return f"{noun} {self.name}" + (f" in {self.location}" if self.location else "")


@dataclass
class DownResult:
    deleted: list[Item] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)
    remaining: list[Item] = field(default_factory=list)
    """Not confirmed to be deleted, so it may still bill."""
    logs: Path | None = None
    """Where the runs' logs were saved."""
    adopted: AdoptedTpu | None = None
    """The TPU that the cluster had adopted, which is still there."""
    spend: Spend | None = None
    """What the cluster's machines cost in all, at list prices. None unless it has ended."""


def ends_cluster(ref: ClusterRef, roles: Sequence[Role]) -> bool:
    record = ref.record
    if record is None:
        return all(role_of(machine) in roles for machine in ref.machines)
    return bool(record.tombstone) or all(spec.role in roles for spec in record.specs)


class Teardown:
    def __init__(
        self,
        session: Session,
        on_event: OnEvent,
        *,
        save_first: bool = False,
        check_runs: Callable[[], None] = lambda: None,
        check_owner: bool = False,
        by: str = "",
    ) -> None:
        """With `save_first`, a file that the hosts cannot save raises NeedsConsent."""
        self._session, self._on_event, self._save_first = session, on_event, save_first
        self._check_runs, self._by = check_runs, by
        self._deleter = Deleter(session, on_event, check_owner)
        self._result = DownResult()

    def run(
        self,
        refs: Sequence[ClusterRef],
        roles: Sequence[Role],
        *,
        reason: str,
        purge: bool = False,
        keep_bucket: bool = False,
        keep_secrets: bool = False,
        reconciler: Reconciler | None = None,
    ) -> DownResult:
        """Raises StillBilling, whose `result` is a DownResult, unless everything was deleted."""
        buckets = [ref for ref in refs if ends_cluster(ref, roles) and not keep_bucket]
        try:
            latest = [self._remove_hardware(ref, roles, reason, reconciler, purge) for ref in refs]
            record = latest[0].record if latest else None
            if record and record.tombstone and not record.resources:
                self._result.spend = spent(record, self._session.clock.time())
            for ref in latest:
                if (claim := claims.in_bucket(ref)) and ends_cluster(ref, roles):
                    self._release(ref, claim, purge)
            for ref in () if keep_secrets else latest:
                if ref.record.tombstone if ref.record else ends_cluster(ref, roles):
                    self._remove_secrets(ref)
            while buckets and not self._deleter.remaining and not self._deleter.error:
                self._remove_bucket(buckets[0], purge=purge)
                del buckets[0]
        except KeyboardInterrupt:
            self._deleter.error = errors.Interrupted("", cause="Interrupted.", remedy="")
        except errors.NeedsConsent:
            raise
        except errors.TpuctlError as error:
            # A machine that was not deleted matters more than secrets that could not be listed.
            earlier = self._deleter.error if self._result.remaining else None
            self._deleter.error = earlier or error
        result, failure = self._result, self._deleter.error
        result.deleted[:0] = map(Item.of, self._deleter.deleted.values())
        left, free = self._deleter.remaining, self._deleter.leftovers
        result.remaining = [
            *(replace(Item.of(r), kind=free.get(name, r.role)) for name, r in left.items()),
            *result.remaining,
            *map(Item.of_ref, buckets),
        ]
        if failure is None:
            return result
        incomplete = not result.remaining or any(ref.problem for ref in refs)
        unlisted = ["any TPU or VM that could not be listed"] if incomplete else []
        tpu_gone = "\nThe TPU itself is gone. Its policy and template cost nothing."
        still_billing = errors.StillBilling(
            [*map(str, result.remaining), *unlisted],
            cause=failure.summary + tpu_gone * bool(left.keys() & free),
            remedy=f"{failure.remedy} Run `tpuctl down -n {refs[0].name}` to finish.".strip(),
        )
        still_billing.result = result
        raise still_billing from failure

    def _remove_hardware(
        self,
        ref: ClusterRef,
        roles: Sequence[Role],
        reason: str,
        reconciler: Reconciler | None,
        purge: bool,
    ) -> ClusterRef:
        """Returns the cluster with its record as last seen, which a `run` may have added to."""
        session = self._session
        if ref.problem:
            ref = lookup.with_record(session, ref)
        reconciler = reconciler or Reconciler(session, session.store(ref.location))
        saved: set[str] = set()

        def withdraw(record: ClusterRecord) -> ClusterRecord:
            for resource in record.resources:
                if resource.name in saved and not resource.retired:
                    record = record.with_resource(replace(resource, retired=reason))
            if record.tombstone or all(spec.role in roles for spec in record.specs):
                return record.ended(reason, session.clock.time(), by=self._by)
            for role in roles:
                record = record.without_role(role)
            return record

        if ref.record:
            to_delete = unwanted(withdraw(ref.record))
            self._deleter.remaining.update(to_delete)
            bucket_store, resources = session.store(ref.location), list(to_delete.values())
            drainer = Drainer(session, bucket_store, ref.record, resources, self._on_event)
            try:
                if self._save_first:
                    ends = ends_cluster(ref, roles)
                    saved |= drainer.run(
                        purge=purge, deletes_bucket=purge and ends, check_runs=self._check_runs
                    )
                    if "tpu" in roles and not ends:
                        self._cancel_runs(bucket_store, ref.record)
                self._deleter.delete(reconciler, ref.record, withdraw, drainer.renew_request)
            finally:
                drainer.withdraw()
            self._notify(ref, reconciler.last_known)
        whole = ref.record is None or ends_cluster(ref, roles)
        if ref.live and whole and not self._deleter.remaining:
            self._delete_untracked(ref, roles)
        # A record that exists but cannot be read may list a create that is still in flight.
        if ref.problem and not isinstance(ref.problem, errors.UnreadableRecord):
            raise ref.problem
        if ref.record is None:
            return ref
        last = reconciler.last_known
        record = last if last and last.id == ref.record.id else ref.record
        return replace(ref, record=withdraw(record))

    def _release(self, ref: ClusterRef, claim: Claim, purge: bool) -> None:
        result, item = self._result, Item.of_claim(claim)
        result.remaining.append(item)
        removed = release.of_cluster(self._session, ref, claim, self._on_event, purge=purge)
        result.remaining.remove(item)
        result.deleted += [item] * removed

    def _cancel_runs(self, bucket_store: Store, record: ClusterRecord) -> None:
        """Otherwise they would restart on the cluster's next TPU."""
        try:
            unfinished = RunStore(bucket_store).unfinished(record.first_run)
        except (errors.TpuctlError, BadRecord):
            return
        for state in unfinished:
            marker = Cancel(self._session.clock.time(), self._by)
            write_record_once(bucket_store, paths.cancel(state.number), marker)

    def _remove_secrets(self, ref: ClusterRef) -> None:
        """Before the bucket goes, since only its record says that there are any."""
        session, result = self._session, self._result
        result.remaining.append(Item("secret", store.name_pattern(ref)))
        try:
            secrets = store.of_cluster(session, ref)
        except errors.PermissionDenied as error:
            if ref.record:
                raise
            warning = "The cluster's record is missing, so it may have left secrets behind."
            self._on_event(Event("secret", f"{warning} {error.summary}", "warning"))
            secrets = []
        result.remaining[-1:] = map(Item.of_secret, secrets)
        for secret in secrets:
            try:
                store.remove(session, secret)
            except errors.TpuctlError as error:
                self._deleter.error = self._deleter.error or error
                continue
            result.remaining.remove(Item.of_secret(secret))
            result.deleted.append(Item.of_secret(secret))
            self._on_event(Event("secret", f"{secret.name} deleted", "done"))
        if not result.remaining:
            store.mark_deleted(session, ref)

    def _notify(self, ref: ClusterRef, record: ClusterRecord | None) -> None:
        if ref.live and record and record.tombstone and not self._deleter.remaining:
            notifier = Notifier(self._session.store(ref.location), self._session.clock)
            with contextlib.suppress(errors.TpuctlError):
                if failure := notifier.ended(Integrity.of(self._session, ref).notifiable(record)):
                    self._on_event(Event("cluster", failure, "warning"))

    def _delete_untracked(self, ref: ClusterRef, roles: Sequence[Role]) -> None:
        """Remove what carries the cluster's labels but is not, or no longer, in its record."""
        ids = {cluster_id(machine) for machine in ref.machines}
        ids |= {ref.record.id} if ref.record else set()
        # Twice, since a controller that is still alive in the first round can replace its slice.
        for _ in range(2):
            discovered = lookup.discover(self._session, ref.name, deep=ref.record is None)
            if ref.record is None:
                # With no record, the listings are the only proof.
                discovered.require_complete(every_zone=True)
            machines = [
                machine
                for found in discovered.refs
                for machine in found.machines
                if cluster_id(machine) in ids and (ref.record or role_of(machine) in roles)
            ]
            if not machines:
                return
            self._deleter.delete_untracked(ref, machines)

    def _remove_bucket(self, ref: ClusterRef, *, purge: bool) -> None:
        url = ref.location.url()
        if ref.bucket is None and bucket.is_own(ref.location):
            # Its name proves nothing: it may be gone, or another project's.
            ref = replace(ref, bucket=bucket.find(self._session.cloud, ref.location, ref.name))
            if ref.bucket is None:
                return
        self._on_event(Event("bucket", f"checking {url} for files to keep"))
        kept, logs = delete_or_keep(self._session, ref, self._on_event, purge=purge)
        self._result.logs = logs or self._result.logs
        if kept:
            self._result.kept.append(kept)
        else:
            self._result.deleted.append(Item.of_ref(ref))
        self._on_event(Event("bucket", f"{url} {'kept' if kept else 'deleted'}", "done"))
