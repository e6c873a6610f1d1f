"""Refuses a bucket that is missing or far away, and offers the grant that the hosts lack."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tpuctl import errors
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

# Each costs a request. The surest come first.
MAX_BUCKETS = 64
_SKIP = "--skip-access-check"
_SET_POLICY = "storage.buckets.setIamPolicy"


@dataclass(frozen=True)
class BucketGrant:
    bucket: str
    account: str
    roles: tuple[str, ...]
    permissions: tuple[str, ...]
    """Those that the account lacks."""
    reason: str


@dataclass(frozen=True)
class AccessPlan:
    warnings: tuple[str, ...] = ()
    grants: tuple[BucketGrant, ...] = ()

    @property
    def needs_consent(self) -> tuple[str, ...]:
        return tuple(
            f"{grant.reason} Going ahead gives it {' and '.join(grant.roles)} on that bucket, "
            f"for this job and all later ones. To run without that, add {_SKIP}."
            for grant in self.grants
        )

    def apply(self, session: Session, on_event: OnEvent) -> None:
        for grant in self.grants:
            session.cloud.storage.grant(grant.bucket, member(grant.account), *grant.roles)
            said = f"Gave {grant.account} {' and '.join(grant.roles)} on gs://{grant.bucket}."
            on_event(Event("bucket", said, "note"))


@dataclass(frozen=True)
class LocatedBucket:
    use: BucketUse
    info: BucketInfo | None
    refusal: errors.TpuctlError | None = None
    """Why it could not be read. With neither this nor `info`, there is no such bucket."""
    public: bool = False
    """Anyone may read it and the user does not manage it, so its owner pays for the traffic."""

    @property
    def named(self) -> str:
        return f"gs://{self.use.name} ({self.use.place})"

    @property
    def ties_run_to_region(self) -> bool:
        """Whether a run in another region would be refused because of this bucket."""
        # Code often names somebody's public bucket, for a vocabulary say, and its owner pays.
        public = self.public or (self.use.source == "code" and self.refusal)
        return bool(self.info) and self.use.source != "unused" and not public


def locate(session: Session, uses: Sequence[BucketUse], ours: str) -> list[LocatedBucket]:
    """`ours` is the cluster's bucket, which `up` sees to, and which may not exist yet."""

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
    unasked = errors.TpuctlError(f"Only {MAX_BUCKETS} are checked.", cause="", remedy="")
    rest = [LocatedBucket(use, None, unasked) for use in others[MAX_BUCKETS:]]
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
    warnings = [] if allow_egress else _require_near(located, region)
    if not check_access:
        return AccessPlan(tuple(warnings))
    warnings += _require_existing(located)
    _require_copied(session, located)
    needed = [
        each
        for each in located
        if (each.info or each.refusal) and each.use.permissions - (READ if each.public else set())
    ]
    hosts = HostsAccess(session, account)
    # In a project's code these are mostly public data sets, and one line does for them all.
    foreign = [each for each in needed if each.refusal and each.use.source == "code"]
    findings = parallel_map(
        lambda each: _access(session, hosts, account, each),
        [each for each in needed if each not in foreign],
    )
    warnings += [finding for finding in findings if isinstance(finding, str)]
    if foreign:
        warnings.append(f"Cannot tell whether the hosts may read {_some(foreign)}.")
    return AccessPlan(tuple(warnings), tuple(f for f in findings if isinstance(f, BucketGrant)))


def _require_existing(located: Sequence[LocatedBucket]) -> list[str]:
    absent = [
        each
        for each in located
        if not (each.info or each.refusal or each.use.is_created or each.use.source == "unused")
    ]
    # A variable or a line of code may be a leftover that nothing reads.
    if sure := [each.use for each in absent if each.use.source == "job"]:
        raise errors.BadInput(
            f"The job cannot use {', '.join(f'gs://{use.name}' for use in sure)}.",
            cause=" ".join(f"There is no bucket named {u.name}, as in {u.place}." for u in sure),
            remedy="Correct the name, or make the bucket in the TPU's region. If the job makes "
            f"it or does without it, add {_SKIP}.",
        )
    return [f"There is no bucket {_some(absent)}."] if absent else []


def _require_copied(session: Session, located: Sequence[LocatedBucket]) -> None:
    def is_absent(source: tuple[str, str]) -> bool:
        return attempt(lambda: session.store(Location(source[0])).exists(source[1])) is False

    sources = [(each.use.name, path) for each in located for path in each.use.copied]
    if absent := list(itertools.compress(sources, parallel_map(is_absent, sources))):
        raise errors.BadInput(
            f"The job cannot copy {', '.join(f'gs://{name}/{path}' for name, path in absent)}.",
            cause="There is no object or folder of that name.",
            remedy="Correct its `file_mounts`.",
        )


def _require_near(located: Sequence[LocatedBucket], region: str) -> list[str]:
    far = [(each, each.info) for each in located if each.info and region not in each.info.regions]
    if refused := [(info, each.use.place) for each, info in far if each.ties_run_to_region]:
        raise egress.refusal(refused, region)
    if others := [each for each, _ in far]:
        return [f"Outside {region}, so its owner pays if the run reads it: {_some(others)}."]
    return []


def _access(
    session: Session, hosts: HostsAccess, account: str, found: LocatedBucket
) -> BucketGrant | str | None:
    """The grant to offer, or a warning."""
    use, info = found.use, found.info
    lack = attempt(lambda: hosts.lack(info, use.permissions)) if info else found.refusal
    if isinstance(lack, errors.TpuctlError):
        denied = isinstance(lack, errors.PermissionDenied)
        why = "You may not read its settings." if denied else lack.cause or lack.problem
        return (
            f"Cannot tell whether {found.named} is {'' if info else 'in the same region, or '}open "
            f"to the hosts. {why} Unless it is public, its owner has to run: "
            + " && ".join(_commands(use.name, account, use.permissions))
        )
    if not (lack and lack.permissions):
        return None
    reason = f"The hosts' account, {account}, may not {_verb(lack.permissions)} {found.named}"
    reason += f", unless {lack.doubt}." if lack.doubt else "."
    if not lack.narrowed and session.cloud.storage.permits(use.name, _SET_POLICY):
        missing = tuple(sorted(lack.permissions))
        return BucketGrant(use.name, account, roles_for(lack.permissions), missing, reason)
    commands = _commands(use.name, account, lack.permissions)
    # That the job writes, or uses a bucket that only its code names, is a guess.
    if lack.doubt or use.source != "job" or not lack.permissions & READ:
        return f"{reason} To allow it, its owner has to run: {' && '.join(commands)}"
    raise errors.SetupError(
        f"The job cannot use gs://{use.name}.",
        cause=f"{reason} You may not change that.",
        remedy="\n  ".join(("Ask the bucket's owner to run:", *commands))
        + f"\nIf the job brings credentials of its own, add {_SKIP}.",
    )


def _verb(missing: frozenset[str]) -> str:
    if missing == METADATA:
        return "read the metadata, as Orbax does, of"
    return " or ".join(["read"] * bool(missing & READ) + ["write to"] * bool(missing & WRITE))


def _commands(bucket: str, account: str, permissions: frozenset[str]) -> list[str]:
    start = f"gcloud storage buckets add-iam-policy-binding gs://{bucket}"
    return [f"{start} --member {member(account)} --role {role}" for role in roles_for(permissions)]


def _some(located: Sequence[LocatedBucket], most: int = 4) -> str:
    more = len(located) - most
    return ", ".join(each.named for each in located[:most]) + f" and {more:,} more" * (more > 0)
