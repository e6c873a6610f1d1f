"""Works out what `down` would delete and keep. Nothing changes until the plan is applied."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from tpuctl import errors
from tpuctl.cluster import lookup
from tpuctl.cluster.adopt import claims, release
from tpuctl.cluster.down import bucket, unsaved
from tpuctl.cluster.down.bucket import Kept, list_contents
from tpuctl.cluster.down.teardown import DownResult, Item, Teardown, ends_cluster
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.runs import submitters
from tpuctl.cluster.secrets import detected, store
from tpuctl.events import OnEvent
from tpuctl.parallel import parallel_map
from tpuctl.protocol.adoption import AdoptedTpu
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.cluster import ResourceRecord
from tpuctl.protocol.formatting import numbered
from tpuctl.protocol.hosts import read_hosts
from tpuctl.protocol.machine_spec import ROLES, Role
from tpuctl.protocol.runs.store import RunStore
from tpuctl.resources.machines import untracked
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
    """Why applying it needs `yes`: it would destroy data, a live run or someone else's cluster."""
    simulated: bool
    adopted: AdoptedTpu | None
    """The TPU that the cluster has adopted, which stays."""
    _remove: Callable[[bool], DownResult] = field(repr=False, compare=False)

    def apply(self, *, yes: bool = False) -> DownResult:
        """Return once each resource is confirmed to be deleted; otherwise raise StillBilling.

        Unless the plan purges, a file that a host cannot save raises NeedsConsent instead.
        """
        billing = any(item.kind in ROLES for item in self.deletes)
        consequence = f"Cluster {self.name} was not deleted, and is still billing." * billing
        errors.require_consent(self.needs_consent, yes=yes, consequence=consequence)
        return self._remove(yes)

    def is_for_another_than(self, cluster_id: str) -> bool:
        """Whether a later cluster is known to have taken the name."""
        return self.id not in (None, cluster_id)


def make(
    session: Session, name: str | None, roles: Sequence[Role], *, purge: bool, on_event: OnEvent
) -> DownPlan:
    discovered, refs, warnings = _refs(session, name, roles)
    deletes, keeps, consent = list[Item](), list[Kept](), list[str]()
    runs = [_live_runs(session, ref) for ref in refs if "tpu" in roles]
    unfinished = [number for numbers, _ in runs for number in numbers]
    consent += (reason for _, reasons in runs for reason in reasons)
    chosen = name or next((ref.name for ref in refs if ref.live), None)
    unrecorded = claims.only_in_keys(session, discovered, chosen) if "tpu" in roles else []
    tpus = [release.tpu_of(session, ref) for ref in refs if ends_cluster(ref, roles)]
    tpus += (release.describe(session, claim, None) for claim in unrecorded)
    adopted = next(filter(None, tpus), None)
    deletes += map(Item.of_claim, unrecorded)
    for ref in refs:
        if (claim := claims.in_bucket(ref)) and ends_cluster(ref, roles):
            deletes.append(Item.of_claim(claim))
        if isinstance(ref.problem, errors.NewerRecord):
            raise ref.problem
        deletes += _hardware(ref, ROLES if ref.record and ends_cluster(ref, roles) else roles)
        consent += ref.owner_warnings(session)
        warnings += _left_out(session, ref, roles)
        deletes += _secrets(session, ref) if ends_cluster(ref, roles) else ()
        if ends_cluster(ref, roles) and (ref.bucket or ref.record or ref.problem):
            kept = _only_copies(session, ref)
            if kept and purge:
                consent.append(f"--purge deletes {', and '.join(kept.holds)} from {kept.url}.")
            if kept and not purge:
                keeps.append(kept)
            else:
                deletes.append(Item.of_ref(ref))

    def check_runs(yes: bool) -> None:
        for ref in refs if "tpu" in roles else ():
            numbers, reasons = _live_runs(session, ref)
            if numbers and not yes:
                late = f"{numbered('run', numbers)} {'were' if numbers[1:] else 'was'} just queued."
                errors.require_consent([late.capitalize(), *reasons], yes=False)
            elif set(numbers).difference(unfinished):
                _require_no_newcomer(session, ref, unfinished, numbers)

    def remove(yes: bool) -> DownResult:
        # Before any job is stopped for it: the question may have waited long for its answer.
        check_runs(yes)
        reason = f"{session.account} deleted it"
        teardown = Teardown(
            session,
            on_event,
            save_first=True,
            check_runs=partial(check_runs, yes),
            by=session.account,
        )
        result = teardown.run(refs, roles, reason=reason, purge=purge)
        result.adopted = adopted
        for claim in unrecorded:
            if release.of_unrecorded(session, claim, on_event):
                result.deleted += {Item.of_claim(claim)} - set(result.deleted)
        for ref in refs:
            if result.kept and ends_cluster(ref, roles):
                detected.discard_all(session, ref)
        return result

    return DownPlan(
        refs[0].name if refs else unrecorded[0].cluster if unrecorded else name,
        refs[0].id if refs else None,
        session.cloud.project,
        all(ends_cluster(ref, roles) for ref in refs),
        tuple(dict.fromkeys(deletes)),
        tuple(keeps),
        tuple(unfinished),
        warnings,
        tuple(dict.fromkeys(consent)),
        session.settings.simulated,
        adopted,
        remove,
    )


def _refs(
    session: Session, name: str | None, roles: Sequence[Role]
) -> tuple[lookup.Discovery, list[ClusterRef], tuple[str, ...]]:
    discovered = lookup.discover(session, name)
    refs = lookup.choose(session, discovered.refs, name)
    if not any(ref.record for ref in refs if ref.live):
        # Without a record, only a deep listing finds a request that is still in Google's queue.
        discovered = lookup.discover(session, name, deep=True)
        refs = lookup.choose(session, discovered.refs, name)
    if not any(ref.live for ref in refs):
        # "Nothing to delete" can be said only if every listing worked.
        discovered.require_complete()
    if len(roles) == 1:
        refs = [ref for ref in refs if ref.live]
    warnings = [
        f"Could not check {zone}, as Google did not respond for it."
        for zone in discovered.unreachable
    ]
    if (hint := discovered.namesake) and not refs:
        warnings.append(f"{hint.cause} tpuctl never deletes such a TPU. {hint.remedy}")
    others = sorted({ref.name for ref in discovered.refs if ref.live})
    if not refs and others:
        warnings.append(f"Other users have clusters: {', '.join(others)}. Use --name to pick one.")
    return discovered, refs, tuple(warnings)


def _hardware(ref: ClusterRef, roles: Sequence[Role]) -> list[Item]:
    # After a limit, the record still lists the last machine, as nothing was left to update it.
    resources = ref.record.resources if ref.record and not ref.record.tombstone else ()
    items = [Item.of(resource) for resource in resources if resource.provisioner != "adopted"]
    items += (Item.of(untracked(machine)) for machine in ref.machines)
    return [item for item in dict.fromkeys(items) if item.kind in roles]


def _secrets(session: Session, ref: ClusterRef) -> list[Item]:
    try:
        return [Item.of_secret(secret) for secret in store.of_cluster(session, ref)]
    except errors.TpuctlError:
        # It must not stand in the way of deleting the hardware, after which it is tried again.
        return [Item("secret", store.name_pattern(ref))] if ref.record else []


def _live_runs(session: Session, ref: ClusterRef) -> tuple[list[int], list[str]]:
    """Their numbers, and the reasons that they give to ask first."""
    if not ref.live or (ref.record and ref.record.tombstone):
        return [], []
    try:
        first = ref.record.first_run if ref.record else 1
        numbers = [run.number for run in RunStore(session.store(ref.location)).unfinished(first)]
        return numbers, submitters.would_end(session, ref, numbers, "would be cancelled")
    except (errors.TpuctlError, BadRecord):
        return [], ["Could not read the bucket to check for unfinished runs."]


def _require_no_newcomer(
    session: Session, ref: ClusterRef, planned: Sequence[int], unfinished: Sequence[int]
) -> None:
    """Consent covers your own runs, and those of the people whom the plan named."""
    reasons = []
    with contextlib.suppress(errors.TpuctlError):
        named = {who for _, who in submitters.newest_first(session, ref, planned)}
        runs = submitters.newest_first(session, ref, unfinished)
        new = [run for run, who in runs if who not in named and not session.is_me(who)]
        reasons = submitters.would_end(session, ref, new, "would be cancelled")
    if reasons:
        raise errors.NeedsConsent(
            f"Cluster {ref.name} has a new run, so it was not deleted and is still billing.",
            cause="\n".join(reasons),
            remedy="To go ahead anyway, repeat the command.",
        )


def _left_out(session: Session, ref: ClusterRef, roles: Sequence[Role]) -> tuple[str, ...]:
    """By the last heartbeats. Applying the plan asks the hosts again."""
    record, bucket_store = ref.record, session.store(ref.location)
    if record is None:
        return ()
    going = [each for each in record.resources if each.role in roles and record.wants(each.name)]

    def ask(resource: ResourceRecord) -> list[str]:
        try:
            hosts = read_hosts(bucket_store, resource.name)
            return unsaved.left_out(bucket_store, record, resource, hosts)
        except (errors.TpuctlError, BadRecord):
            return []

    return tuple(text for found in parallel_map(ask, going) for text in found)


def _only_copies(session: Session, ref: ClusterRef) -> Kept | None:
    try:
        contents = list_contents(session.store(ref.location))
    except errors.TpuctlError:
        url = ref.location.url()
        return Kept("bucket", ref.location.bucket, url, 0, 0.0, ("files that could not be listed",))
    return bucket.kept(ref, contents, contents.only_copies) if contents.only_copies else None
