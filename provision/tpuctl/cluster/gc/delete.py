"""Applies `gc --delete`: classifies each orphan again, deletes it, and confirms that it is gone.

It never ends a cluster or changes a live one's record, so it cannot take anything from an `up`.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tpuctl import errors
from tpuctl.cloud.models import Machine
from tpuctl.cluster.down.delete import Deleter
from tpuctl.cluster.down.teardown import DownResult, Item, Teardown
from tpuctl.cluster.gc import classify
from tpuctl.cluster.gc.classify import Classification
from tpuctl.cluster.gc.report import KINDS, Finding, users_of
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.reconcile.loop import POLL_SECONDS
from tpuctl.cluster.secrets import store as secret_store
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.machine_spec import ROLES
from tpuctl.resources.kinds import api_of
from tpuctl.resources.machines import cluster_id
from tpuctl.session import Session

_DISK_SECONDS = 600.0
_REASON = "it was orphaned"


@dataclass
class GcResult(DownResult):
    spared: list[Item] = field(default_factory=list)
    """In the plan, but no longer ours and orphaned when its turn came."""


class OrphanDeleter:
    def __init__(self, session: Session, orphans: Sequence[Finding], on_event: OnEvent) -> None:
        self._session, self._orphans, self._on_event = session, orphans, on_event
        self.result = GcResult(remaining=[orphan.item for orphan in orphans])
        self.failures: list[errors.TpuctlError] = []

    def run(self) -> None:
        """Continues after a failure, and leaves in `result.remaining` what was not deleted."""
        clusters: dict[object, list[Finding]] = {}
        for orphan in self._of_kind(*KINDS):
            place = orphan.classification.ref and orphan.classification.ref.location
            clusters.setdefault(place, []).append(orphan)
        # The most expensive first, and the buckets only once their machines are gone.
        tasks = [partial(self._machines, machines) for machines in clusters.values()]
        tasks += (partial(self._disk, orphan) for orphan in self._of_kind("disk"))
        tasks += (partial(self._secret, orphan) for orphan in self._of_kind("secret"))
        tasks += (partial(self._bucket, orphan) for orphan in self._of_kind("bucket"))
        try:
            for task in tasks:
                self._attempt(task)
        except KeyboardInterrupt:
            self.failures.append(errors.Interrupted("", cause="Interrupted.", remedy=""))

    def _of_kind(self, *kinds: str) -> list[Finding]:
        return [orphan for orphan in self._orphans if orphan.kind in kinds]

    def _attempt(self, task: Callable[[], None]) -> None:
        try:
            task()
        except errors.TpuctlError as error:
            self.failures.append(error)

    def _machines(self, orphans: Sequence[Finding]) -> None:
        ended: ClusterRef | None = None
        untracked: list[Machine] = []
        items: dict[str, list[Item]] = defaultdict(list)
        recorded: set[str] = set()
        for orphan in orphans:
            try:
                api = api_of(self._session.cloud, KINDS[orphan.kind])
                machine = api.get(orphan.zone, orphan.name)
            except errors.TpuctlError as error:
                self.failures.append(error)
                continue
            if machine is None:
                self._move_to(orphan.item, self.result.deleted)
                continue
            classification = classify.of_machine(self._session, machine)
            if not (self._still_orphaned(orphan, classification) and classification.ref):
                continue
            ref, record = classification.ref, classification.ref.record
            items[machine.root].append(orphan.item)
            ours = record.resources if record and record.id == cluster_id(machine) else ()
            if record and record.tombstone and machine.root in (each.name for each in ours):
                # By its own record, the reconciler knows to let a job finish saving.
                ended = ref
                recorded.add(machine.root)
            else:
                untracked.append(machine)
        if untracked:
            self._attempt(partial(self._delete_untracked, ref, untracked, items))
        if ended:
            self._tear_down(ended, keep_bucket=True)
            for item in (item for root in recorded for item in items[root]):
                self._move_to(item, self.result.deleted)

    def _delete_untracked(
        self, ref: ClusterRef, machines: Sequence[Machine], items: Mapping[str, list[Item]]
    ) -> None:
        deleter = Deleter(self._session, self._on_event, check_owner=True)
        try:
            deleter.delete_untracked(ref, machines)
        finally:
            for machine in machines:
                for item in () if machine.root in deleter.remaining else items[machine.root]:
                    self._move_to(item, self.result.deleted)
        if deleter.error:
            raise deleter.error

    def _disk(self, orphan: Finding) -> None:
        compute, clock = self._session.cloud.compute, self._session.clock
        zone, name = orphan.zone, orphan.name
        if disk := compute.disk(zone, name):
            if not self._still_orphaned(orphan, classify.of_disk(self._session, disk)):
                return
            self._on_event(Event("disk", f"deleting {name}"))
            operation, deadline = compute.delete_disk(zone, name), clock.time() + _DISK_SECONDS
            while compute.disk(zone, name):
                state = operation and compute.operation(zone, operation, f"delete disk {name}")
                if state and state.error:
                    raise state.error
                if clock.time() > deadline:
                    cause = "Google had not finished after 10 minutes."
                    raise errors.Unavailable(f"Timed out deleting {name}.", cause=cause, remedy="")
                clock.sleep(POLL_SECONDS)
            self._on_event(Event("disk", f"{name} deleted", "done"))
        self._move_to(orphan.item, self.result.deleted)

    def _secret(self, orphan: Finding) -> None:
        api = self._session.cloud.setup.secrets
        if secret := api.get(api.path(orphan.name)):
            if not self._still_orphaned(orphan, classify.of_secret(self._session, secret)):
                return
            secret_store.remove(self._session, secret)
            self._on_event(Event("secret", f"{secret.name} deleted", "done"))
        self._move_to(orphan.item, self.result.deleted)

    def _bucket(self, orphan: Finding) -> None:
        session, result = self._session, self.result
        failed = [m for m in self._of_kind(*KINDS, "secret") if m.item in result.remaining]
        if users_of(orphan.name, failed):
            return
        if info := session.cloud.storage.get(orphan.name):
            spared = [m for m in self._of_kind(*KINDS) if m.item in result.spared]
            # A machine that came after the plan's listings has a record, which is read again here.
            users = users_of(orphan.name, spared)
            classification = classify.of_bucket(session, info, users, every_machine_seen=True)
            if not self._still_orphaned(orphan, classification) or classification.ref is None:
                return
            if kept := self._tear_down(classification.ref, keep_bucket=False).kept:
                result.kept += kept
                result.remaining.remove(orphan.item)
                return
            if session.cloud.storage.get(orphan.name):
                cause = "The bucket exists again after it was deleted."
                raise errors.Conflict(f"Could not delete {orphan.name}.", cause=cause, remedy="")
        self._move_to(orphan.item, result.deleted)

    def _tear_down(self, ref: ClusterRef, *, keep_bucket: bool) -> DownResult:
        teardown = Teardown(self._session, self._on_event, check_owner=True)
        try:
            done = teardown.run(
                [ref], ROLES, reason=_REASON, keep_bucket=keep_bucket, keep_secrets=True
            )
        except errors.StillBilling as failed:
            if isinstance(failed.result, DownResult):
                self._merge(failed.result)
            if isinstance(failed.__cause__, errors.Interrupted):
                raise KeyboardInterrupt from failed
            raise (failed.__cause__ or failed) from None
        self._merge(done)
        return done

    def _merge(self, done: DownResult) -> None:
        self.result.logs = done.logs or self.result.logs
        self.result.remaining += [i for i in done.remaining if i not in self.result.remaining]
        for item in done.deleted:
            # A slice that the plan lists object by object is not named once more as a whole.
            listed = any(orphan.name == item.name for orphan in self._orphans)
            if item.kind in ROLES and (item in self.result.remaining or not listed):
                self._move_to(item, self.result.deleted)

    def _still_orphaned(self, orphan: Finding, classification: Classification) -> bool:
        if classification.error:
            self.failures.append(classification.error)
        elif classification.verdict != "orphaned":
            self._on_event(Event("gc", f"Skipped {orphan.item}. {classification.reason}", "note"))
            self._move_to(orphan.item, self.result.spared)
        return classification.verdict == "orphaned"

    def _move_to(self, item: Item, outcome: list[Item]) -> None:
        if item in self.result.remaining:
            self.result.remaining.remove(item)
        if item not in outcome:
            outcome.append(item)
