"""`down`: end the cluster, see each resource gone, and then deal with the bucket."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuctl import errors
from tpuctl.cloud.secrets import Secret
from tpuctl.cluster import discovery
from tpuctl.cluster.discovery import ClusterRef
from tpuctl.cluster.down.bucket import Kept, dispose
from tpuctl.cluster.down.delete import Tally, dismantle
from tpuctl.cluster.reconcile.loop import Reconciler
from tpuctl.cluster.secrets import store
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.cluster import ROLES, ClusterRecord, ResourceRecord, Role
from tpuctl.protocol.notify import Notifier
from tpuctl.resources import bucket
from tpuctl.resources.machines import NOUNS, cluster_id, role_of, untracked
from tpuctl.session import Session


@dataclass(frozen=True)
class Item:
    kind: str
    """"tpu", "vm", "secret", "bucket", or "folder" for its files in a bucket of the user's."""
    name: str
    location: str = ""

    @classmethod
    def of(cls, intent: ResourceRecord) -> "Item":
        return cls(intent.part, intent.name, intent.zone)

    @classmethod
    def of_secret(cls, secret: Secret) -> "Item":
        return cls("secret", secret.name, secret.location)

    @classmethod
    def of_site(cls, site: ClusterRef) -> "Item":
        if site.location.prefix:
            return cls("folder", site.location.url())
        return cls("bucket", site.location.bucket, site.bucket.location if site.bucket else "")

    def __str__(self) -> str:
        noun = next((NOUNS[part] for part in ROLES if part == self.kind), self.kind)
        return f"{noun} {self.name}" + (f" in {self.location}" if self.location else "")


@dataclass
class DownResult:
    deleted: list[Item] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)
    remaining: list[Item] = field(default_factory=list)
    """Not seen to be gone, so it may still bill."""
    logs: Path | None = None
    """Where the runs' logs were saved."""


def ends_cluster(site: ClusterRef, parts: Sequence[Role]) -> bool:
    record = site.record
    if record is None:
        return all(role_of(machine) in parts for machine in site.machines)
    return bool(record.tombstone) or all(wish.part in parts for wish in record.wishes)


class Teardown:
    def __init__(self, session: Session, on_event: OnEvent) -> None:
        self._session, self._on_event = session, on_event
        self._tally = Tally()
        self._result = DownResult()

    def run(
        self,
        sites: Sequence[ClusterRef],
        parts: Sequence[Role],
        *,
        reason: str,
        purge: bool = False,
        keep_bucket: bool = False,
        keep_secrets: bool = False,
        reconciler: Reconciler | None = None,
    ) -> DownResult:
        """Raises StillBilling, whose `result` is a DownResult, unless all was seen to be gone."""
        waiting = [site for site in sites if ends_cluster(site, parts) and not keep_bucket]
        try:
            latest = [self._remove_hardware(site, parts, reason, reconciler) for site in sites]
            for site in () if keep_secrets else latest:
                if site.record.tombstone if site.record else ends_cluster(site, parts):
                    self._remove_secrets(site)
            while waiting and not self._tally.remaining and not self._tally.error:
                self._dispose(waiting[0], purge=purge)
                del waiting[0]
        except KeyboardInterrupt:
            self._tally.error = errors.Interrupted("", cause="Interrupted.", remedy="")
        except errors.TpuctlError as error:
            # Hardware that is stuck matters more than secrets that could not be listed.
            earlier = self._tally.error if self._result.remaining else None
            self._tally.error = earlier or error
        result, failure = self._result, self._tally.error
        result.deleted[:0] = map(Item.of, self._tally.deleted.values())
        result.remaining = [
            *map(Item.of, self._tally.remaining.values()),
            *result.remaining,
            *map(Item.of_site, waiting),
        ]
        if failure is None:
            return result
        blind = not result.remaining or any(site.problem for site in sites)
        unseen = ["any TPU or VM that could not be listed"] if blind else []
        stuck = errors.StillBilling(
            [*map(str, result.remaining), *unseen],
            cause=f"{failure.problem} {failure.cause}".strip(),
            remedy=f"{failure.remedy} Run `tpuctl down -n {sites[0].name}` to finish.".strip(),
        )
        stuck.result = result
        raise stuck from failure

    def _remove_hardware(
        self, site: ClusterRef, parts: Sequence[Role], reason: str, reconciler: Reconciler | None
    ) -> ClusterRef:
        """Returns the site with its record as last seen, which a `run` may have added to."""
        session = self._session
        if site.problem:
            site = discovery.with_record(session, site)
        reconciler = reconciler or Reconciler(
            session.cloud, session.store(site.location), session.clock
        )

        def withdraw(record: ClusterRecord) -> ClusterRecord:
            if record.tombstone or all(wish.part in parts for wish in record.wishes):
                return record.ended(reason, session.clock.time())
            for part in parts:
                record = record.without(part)
            return record

        if site.record:
            self._dismantle(reconciler, site.record, withdraw)
            self._announce(site, reconciler.last_known)
        whole = site.record is None or ends_cluster(site, parts)
        if site.live and whole and not self._tally.remaining:
            self._sweep(site, parts, reconciler)
        # A record that is there but out of reach may hold a create that has yet to land.
        if site.problem and not isinstance(site.problem, errors.UnreadableRecord):
            raise site.problem
        if site.record is None:
            return site
        last = reconciler.last_known
        return replace(
            site, record=withdraw(last if last and last.id == site.record.id else site.record)
        )

    def _remove_secrets(self, site: ClusterRef) -> None:
        """Before the bucket goes, since only the record there says that there are any."""
        session, result = self._session, self._result
        result.remaining.append(Item("secret", store.unlisted(site)))
        try:
            secrets = store.left_by(session, site)
        except errors.PermissionDenied as error:
            if site.record:
                raise
            doubt = "With its record lost, the cluster may have left secrets."
            self._on_event(Event("secret", f"{doubt} {error.problem} {error.cause}", "warning"))
            secrets = []
        result.remaining[-1:] = map(Item.of_secret, secrets)
        for secret in secrets:
            try:
                store.remove(session, secret)
            except errors.TpuctlError as error:
                self._tally.error = self._tally.error or error
                continue
            result.remaining.remove(Item.of_secret(secret))
            result.deleted.append(Item.of_secret(secret))
            self._on_event(Event("secret", f"{secret.name} deleted", "done"))
        if not result.remaining:
            store.note_gone(session, site)

    def _announce(self, site: ClusterRef, record: ClusterRecord | None) -> None:
        if site.live and record and record.tombstone and not self._tally.remaining:
            notifier = Notifier(self._session.store(site.location), self._session.clock)
            with contextlib.suppress(errors.TpuctlError):
                if failure := notifier.ended(record):
                    self._on_event(Event("cluster", failure, "warning"))

    def _sweep(self, site: ClusterRef, parts: Sequence[Role], reconciler: Reconciler) -> None:
        """Remove what carries the cluster's labels but is not, or no longer, in its record."""
        ids = {cluster_id(machine) for machine in site.machines}
        ids |= {site.record.id} if site.record else set()
        # Twice, since a controller that is still alive in the first round can replace its slice.
        for _ in range(2):
            surveyed = discovery.survey(self._session, site.name, deep=site.record is None)
            untracked_resources = {
                (cluster_id(machine), machine.root): untracked(machine)
                for found in surveyed.sites
                for machine in reversed(found.machines)
                if cluster_id(machine) in ids and (site.record or role_of(machine) in parts)
            }
            if site.record is None:
                _require_whole_view(surveyed)
            if not untracked_resources:
                return
            self._tally.remaining.update(
                {intent.name: intent for intent in untracked_resources.values()}
            )
            for owner in ids:
                intents = tuple(
                    intent for (of, _), intent in untracked_resources.items() if of == owner
                )
                blank = ClusterRecord(site.name, owner or "", "", site.owner, "", 0.0, "")
                record = replace(blank, intents=intents).ended("it has no record", 0.0)
                self._dismantle(reconciler.detached(record), record, lambda same: same)

    def _dismantle(
        self,
        reconciler: Reconciler,
        record: ClusterRecord,
        withdraw: Callable[[ClusterRecord], ClusterRecord],
    ) -> None:
        clock = self._session.clock
        dismantle(reconciler, record, withdraw, self._tally, clock=clock, on_event=self._on_event)

    def _dispose(self, site: ClusterRef, *, purge: bool) -> None:
        url = site.location.url()
        if site.bucket is None and bucket.is_own(site.location):
            # Its name proves nothing: it may be gone, or another project's.
            site = replace(site, bucket=bucket.find(self._session.cloud, site.location, site.name))
            if site.bucket is None:
                return
        self._on_event(Event("bucket", f"looking through {url}"))
        kept, logs = dispose(self._session, site, purge=purge)
        self._result.logs = logs or self._result.logs
        if kept:
            self._result.kept.append(kept)
        else:
            self._result.deleted.append(Item.of_site(site))
        self._on_event(Event("bucket", f"{url} {'kept' if kept else 'deleted'}", "done"))


def _require_whole_view(surveyed: discovery.Discovery) -> None:
    """With no record, the listings are the only proof."""
    surveyed.require_complete()
    if surveyed.unreachable:
        raise errors.Unavailable(
            "Could not look everywhere.",
            cause=f"Google could not list {', '.join(surveyed.unreachable)}.",
            remedy="",
        )
