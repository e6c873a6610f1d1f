"""Rejects a bucket that is missing or in another region, and plans the grants that hosts need."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tpuctl import errors, units
from tpuctl.cloud.models import BucketInfo
from tpuctl.cloud.project.policies import member
from tpuctl.cluster import egress
from tpuctl.cluster.buckets.access import HostsAccess, roles_for
from tpuctl.cluster.doctor.check import attempt
from tpuctl.events import Event, OnEvent
from tpuctl.jobspec.buckets.uses import METADATA, READ, WRITE, BucketUse
from tpuctl.parallel import parallel_map
from tpuctl.protocol.bucket.store import Location
from tpuctl.session import Session

# Each costs a request. The most certain uses come first.
MAX_BUCKETS = 64
_SKIP = "--skip-access-check"
_SET_POLICY = "storage.buckets.setIamPolicy"


@dataclass(frozen=True)
class BucketGrant:
    bucket: str
    account: str
    roles: tuple[str, ...]
    permissions: tuple[str, ...]
    """Those that the account is missing."""
    reason: str


@dataclass(frozen=True)
class AccessPlan:
    warnings: tuple[str, ...] = ()
    grants: tuple[BucketGrant, ...] = ()

    @property
    def needs_consent(self) -> tuple[str, ...]:
        return tuple(
            f"{grant.reason} Continuing grants it {' and '.join(grant.roles)} on that bucket, "
            f"for this job and all later ones. To run without that, add {_SKIP}."
            for grant in self.grants
        )

    def apply(self, session: Session, on_event: OnEvent) -> None:
        for grant in self.grants:
            session.cloud.storage.grant(grant.bucket, member(grant.account), *grant.roles)
            message = f"Granted {grant.account} {' and '.join(grant.roles)} on gs://{grant.bucket}."
            on_event(Event("bucket", message, "note"))


@dataclass(frozen=True)
class LocatedBucket:
    use: BucketUse
    info: BucketInfo | None
    error: errors.TpuctlError | None = None
    """Why it could not be read. With neither this nor `info`, there is no such bucket."""
    public: bool = False
    """Anyone may read it and the user does not manage it, so its owner pays for the traffic."""

    @property
    def label(self) -> str:
        return f"gs://{self.use.name} ({self.use.place})"

    @property
    def ties_run_to_region(self) -> bool:
        """Whether a run in another region would be refused because of this bucket."""
        # Code often names somebody's public bucket, for a vocabulary say, and its owner pays.
        public = self.public or (self.use.source == "code" and self.error)
        return bool(self.info) and self.use.source != "unused" and not public


def locate(session: Session, uses: Sequence[BucketUse], ours: str) -> list[LocatedBucket]:
    """`ours` is the cluster's bucket, which `up` manages, and which may not exist yet."""

    def one(use: BucketUse) -> LocatedBucket:
        found = attempt(lambda: session.cloud.storage.get(use.name))
        if isinstance(found, errors.Unavailable | errors.NoCredentials) and use.source != "unused":
            raise found
        if not isinstance(found, errors.TpuctlError):
            return LocatedBucket(use, found)
        placed = attempt(lambda: session.cloud.storage.layout(use.name))
        public = attempt(lambda: session.cloud.storage.is_public(use.name)) is True
        return LocatedBucket(use, placed if isinstance(placed, BucketInfo) else None, found, public)

    others = [use for use in uses if use.name != ours]
    unchecked = errors.TpuctlError(f"Only {MAX_BUCKETS} are checked.", cause="", remedy="")
    rest = [LocatedBucket(use, None, unchecked) for use in others[MAX_BUCKETS:]]
    return parallel_map(one, others[:MAX_BUCKETS]) + rest


def check(
    session: Session,
    located: Sequence[LocatedBucket],
    account: str,
    region: str,
    *,
    allow_egress: bool,
    check_access: bool = True,
) -> AccessPlan:
    """Only reads. Raises for what is sure to fail, or to bill."""
    warnings = [] if allow_egress else _require_same_region(located, region)
    if not check_access:
        return AccessPlan(tuple(warnings))
    warnings += _require_existing(located)
    _require_copy_sources(session, located)
    needed = [
        each
        for each in located
        if (each.info or each.error) and each.use.permissions - (READ if each.public else set())
    ]
    hosts = HostsAccess(session, account)
    # In a project's code these are mostly public datasets, so one warning covers them all.
    unreadable = [each for each in needed if each.error and each.use.source == "code"]
    findings = parallel_map(
        lambda each: _grant_or_warning(session, hosts, account, each),
        [each for each in needed if each not in unreadable],
    )
    warnings += [finding for finding in findings if isinstance(finding, str)]
    if unreadable:
        warnings.append(f"Cannot tell whether the hosts can read {_some(unreadable)}.")
    return AccessPlan(tuple(warnings), tuple(f for f in findings if isinstance(f, BucketGrant)))


def _require_existing(located: Sequence[LocatedBucket]) -> list[str]:
    absent = [
        each
        for each in located
        if not (each.info or each.error or each.use.is_created or each.use.source == "unused")
    ]
    # A variable or a line of code may be a leftover that nothing reads.
    if required := [each.use for each in absent if each.use.source == "job"]:
        raise errors.BadInput(
            f"The job cannot use {', '.join(f'gs://{use.name}' for use in required)}.",
            cause=" ".join(f"There is no bucket named {u.name} ({u.place})." for u in required),
            remedy="Correct the name, or create the bucket in the TPU's region. If the job "
            f"creates it or does not need it, add {_SKIP}.",
        )
    return [f"There is no bucket {_some(absent)}."] if absent else []


def _require_copy_sources(session: Session, located: Sequence[LocatedBucket]) -> None:
    def is_absent(source: tuple[str, str]) -> bool:
        return attempt(lambda: session.store(Location(source[0])).exists(source[1])) is False

    sources = [(each.use.name, path) for each in located for path in each.use.copied]
    if absent := list(itertools.compress(sources, parallel_map(is_absent, sources))):
        raise errors.BadInput(
            f"The job cannot copy {', '.join(f'gs://{name}/{path}' for name, path in absent)}.",
            cause="There is no object or folder of that name.",
            remedy="Correct its `file_mounts`.",
        )


def _require_same_region(located: Sequence[LocatedBucket], region: str) -> list[str]:
    remote = [
        (each, each.info) for each in located if each.info and region not in each.info.regions
    ]
    if refused := [(info, each.use.place) for each, info in remote if each.ties_run_to_region]:
        raise egress.refusal(refused, region)
    if others := [each for each, _ in remote]:
        return [f"Not in {region}, so the bucket's owner pays for egress: {_some(others)}."]
    return []


def _grant_or_warning(
    session: Session, hosts: HostsAccess, account: str, found: LocatedBucket
) -> BucketGrant | str | None:
    """The grant to offer, or a warning."""
    use, info = found.use, found.info
    gap = attempt(lambda: hosts.missing(info, use.permissions)) if info else found.error
    if isinstance(gap, errors.TpuctlError):
        denied = isinstance(gap, errors.PermissionDenied)
        why = (
            "You do not have permission to read its settings."
            if denied
            else gap.cause or gap.problem
        )
        return (
            f"Cannot tell whether {found.label} is {'' if info else 'in the same region, or '}"
            f"accessible to the hosts. {why} Unless it is public, its owner has to run: "
            + " && ".join(_commands(use.name, account, use.permissions))
        )
    if not (gap and gap.permissions):
        return None
    reason = f"The hosts' service account, {account}, cannot {_verb(gap.permissions)} {found.label}"
    reason += f", unless {gap.unless}." if gap.unless else "."
    if not gap.conditional and session.cloud.storage.permits(use.name, _SET_POLICY):
        missing = tuple(sorted(gap.permissions))
        return BucketGrant(use.name, account, roles_for(gap.permissions), missing, reason)
    commands = _commands(use.name, account, gap.permissions)
    # That the job writes, or uses a bucket that only its code names, is a guess.
    if gap.unless or use.source != "job" or not gap.permissions & READ:
        return f"{reason} To allow it, its owner has to run: {' && '.join(commands)}"
    raise errors.SetupError(
        f"The job cannot use gs://{use.name}.",
        cause=f"{reason} You do not have permission to grant that.",
        remedy="\n  ".join(("Ask the bucket's owner to run:", *commands))
        + f"\nIf the job has its own credentials, add {_SKIP}.",
    )


def _verb(missing: frozenset[str]) -> str:
    if missing == METADATA:
        return "read the metadata, as Orbax does, of"
    return " or ".join(["read"] * bool(missing & READ) + ["write to"] * bool(missing & WRITE))


def _commands(bucket: str, account: str, permissions: frozenset[str]) -> list[str]:
    start = f"gcloud storage buckets add-iam-policy-binding gs://{bucket}"
    return [f"{start} --member {member(account)} --role {role}" for role in roles_for(permissions)]


def _some(located: Sequence[LocatedBucket]) -> str:
    return units.first_few([each.label for each in located], 4)
