"""What `down` would delete, to be read before it is applied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tpuctl import errors
from tpuctl.cluster import discovery
from tpuctl.cluster.discovery import ClusterRef
from tpuctl.cluster.down import bucket
from tpuctl.cluster.down.bucket import Kept, appraise
from tpuctl.cluster.down.teardown import DownResult, Item, Teardown, ends_cluster
from tpuctl.cluster.secrets import store
from tpuctl.events import OnEvent
from tpuctl.protocol import paths
from tpuctl.protocol.cluster import ROLES, Role
from tpuctl.protocol.codec import BadRecord
from tpuctl.protocol.run_store import RunStore
from tpuctl.protocol.runs import Marker
from tpuctl.protocol.store import publish_once
from tpuctl.resources.machines import cluster_id, untracked
from tpuctl.session import Session


@dataclass(frozen=True)
class DownPlan:
    name: str | None
    id: str | None
    project: str
    ends_cluster: bool
    deletes: tuple[Item, ...]
    keeps: tuple[Kept, ...]
    unfinished_runs: tuple[int, ...]
    warnings: tuple[str, ...]
    needs_consent: tuple[str, ...]
    """Why applying it needs `yes`: it would destroy data, a live run or another's cluster."""
    simulated: bool
    _remove: Callable[[], DownResult] = field(repr=False, compare=False)

    def apply(self, *, yes: bool = False) -> DownResult:
        """Return once each resource has been seen to be gone; otherwise raise StillBilling."""
        errors.require_consent(self.needs_consent, yes=yes)
        return self._remove()

    def is_for_another_than(self, cluster_id: str) -> bool:
        """Whether a later cluster has taken the name. Not knowing is not knowing that it has."""
        return self.id not in (None, cluster_id)

    @classmethod
    def of(
        cls,
        session: Session,
        name: str | None,
        parts: Sequence[Role],
        *,
        purge: bool,
        on_event: OnEvent,
    ) -> "DownPlan":
        sites, warnings = _sites(session, name, parts)
        deletes, keeps, consent = list[Item](), list[Kept](), list[str]()
        runs = [_live_runs(session, site) for site in sites if "tpu" in parts]
        unfinished = [number for numbers in runs for number in numbers or ()]
        consent += ["The bucket does not say whether a run is in progress."] if None in runs else []
        consent += (f"Run {number} has not finished." for number in unfinished)
        for site in sites:
            if isinstance(site.problem, errors.NewerRecord):
                raise site.problem
            deletes += _hardware(
                site, ROLES if site.record and ends_cluster(site, parts) else parts
            )
            consent += site.foreign_to(session)
            deletes += _secrets(session, site) if ends_cluster(site, parts) else ()
            if ends_cluster(site, parts) and (site.bucket or site.record or site.problem):
                kept = _only_copies(session, site)
                if kept and purge:
                    consent.append(f"{kept.url} holds {', and '.join(kept.holds)}.")
                if kept and not purge:
                    keeps.append(kept)
                else:
                    deletes.append(Item.of_site(site))

        def remove() -> DownResult:
            for site in sites:
                if "tpu" in parts and not ends_cluster(site, parts):
                    _cancel_runs(session, site)
            reason = f"{session.owner} took it down"
            return Teardown(session, on_event).run(sites, parts, reason=reason, purge=purge)

        return cls(
            sites[0].name if sites else name,
            _id_of(sites[0]) if sites else None,
            session.cloud.project,
            all(ends_cluster(site, parts) for site in sites),
            tuple(deletes),
            tuple(keeps),
            tuple(unfinished),
            warnings,
            tuple(dict.fromkeys(consent)),
            session.settings.simulated,
            remove,
        )


def _id_of(site: ClusterRef) -> str | None:
    return site.record.id if site.record else next(map(cluster_id, site.machines), None)


def _sites(
    session: Session, name: str | None, parts: Sequence[Role]
) -> tuple[list[ClusterRef], tuple[str, ...]]:
    surveyed = discovery.survey(session, name)
    sites = discovery.choose(session, surveyed.sites, name)
    if not any(site.record for site in sites if site.live):
        # Without a record, a request that is still waiting for hardware shows only in a deep look.
        surveyed = discovery.survey(session, name, deep=True)
        sites = discovery.choose(session, surveyed.sites, name)
    if not any(site.live for site in sites):
        # "Nothing to delete" is a claim, and needs every listing.
        surveyed.require_complete()
    if len(parts) == 1:
        sites = [site for site in sites if site.live]
    warnings = [f"Google could not list {zone}." for zone in surveyed.unreachable]
    others = sorted({site.name for site in surveyed.sites if site.live})
    if not sites and others:
        warnings.append(f"Other people's clusters are up: {', '.join(others)}. They need --name.")
    return sites, tuple(warnings)


def _hardware(site: ClusterRef, parts: Sequence[Role]) -> list[Item]:
    # After a limit, the last machine to go is still in the record, as nobody saw it leave.
    intents = site.record.intents if site.record and not site.record.tombstone else ()
    items = [Item.of(intent) for intent in intents]
    items += (Item.of(untracked(machine)) for machine in site.machines)
    return [item for item in dict.fromkeys(items) if item.kind in parts]


def _secrets(session: Session, site: ClusterRef) -> list[Item]:
    try:
        return [Item.of_secret(secret) for secret in store.left_by(session, site)]
    except errors.TpuctlError:
        # It must not stand in the way of deleting the hardware, after which it is tried again.
        return [Item("secret", store.unlisted(site))] if site.record else []


def _live_runs(session: Session, site: ClusterRef) -> list[int] | None:
    """None if the bucket does not say."""
    if not site.live or (site.record and site.record.tombstone):
        return []
    try:
        first = site.record.first_run if site.record else 1
        return [state.number for state in RunStore(session.store(site.location)).unfinished(first)]
    except (errors.TpuctlError, BadRecord):
        return None


def _only_copies(session: Session, site: ClusterRef) -> Kept | None:
    try:
        contents = appraise(session.store(site.location))
    except errors.TpuctlError:
        url = site.location.url()
        return Kept(
            "bucket", site.location.bucket, url, 0, 0.0, ("files that could not be listed",)
        )
    return bucket.kept(site, contents, contents.only_copies) if contents.only_copies else None


def _cancel_runs(session: Session, site: ClusterRef) -> None:
    for run in _live_runs(session, site) or ():
        publish_once(session.store(site.location), paths.cancel(run), Marker(session.clock.time()))
