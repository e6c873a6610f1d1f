"""Derives the hosts' permissions on a bucket from IAM policies. Google has no API for that."""

from collections.abc import Iterable
from dataclasses import dataclass

from tpuctl import errors
from tpuctl.cloud.models import BucketInfo
from tpuctl.cloud.project.policies import Grant, member
from tpuctl.cluster.doctor.check import attempt
from tpuctl.jobspec.buckets.uses import METADATA, READ, WRITE
from tpuctl.parallel import Once
from tpuctl.resources.bucket import METADATA_ROLE, READER_ROLE
from tpuctl.session import Session

WRITER_ROLE = "roles/storage.objectUser"

_LIST, _GET = frozenset({"storage.objects.list"}), frozenset({"storage.objects.get"})
_ROLES = {
    "roles/storage.admin": READ | WRITE | METADATA,
    "roles/storage.objectAdmin": READ | WRITE,
    WRITER_ROLE: READ | WRITE,
    READER_ROLE: READ,
    "roles/storage.legacyBucketOwner": _LIST | WRITE | METADATA,
    "roles/storage.legacyBucketWriter": _LIST | WRITE | METADATA,
    METADATA_ROLE: _LIST | METADATA,
    "roles/storage.legacyObjectOwner": _GET,
    "roles/storage.legacyObjectReader": _GET,
}
_BASIC_ROLES = {
    "roles/owner": "projectOwner",
    "roles/editor": "projectEditor",
    "roles/viewer": "projectViewer",
}
_EVERYONE = ("allUsers", "allAuthenticatedUsers")
_GROUPS = ("group:", "domain:", "principalSet:")


@dataclass(frozen=True)
class MissingAccess:
    permissions: frozenset[str]
    unless: str = ""
    """How the account might still have them. Empty if it certainly does not."""
    conditional: bool = False
    """It has them under a condition, which somebody chose and a plain grant would undo."""


def roles_for(permissions: frozenset[str]) -> tuple[str, ...]:
    """The smallest predefined roles that include the permissions."""
    on_objects = [WRITER_ROLE] if permissions & WRITE else [READER_ROLE] * bool(permissions & READ)
    return (*on_objects, *[METADATA_ROLE] * bool(permissions & METADATA))


class HostsAccess:
    """Reads the project's policy, and each role, once for all buckets."""

    def __init__(self, session: Session, account: str) -> None:
        self._cloud, self._member, self._once = session.cloud, member(account), Once()

    def missing(self, bucket: BucketInfo, wanted: frozenset[str]) -> MissingAccess:
        """Raises if the bucket's policy cannot be read."""
        grants = self._cloud.storage.grants(bucket.name)
        members = {self._member, *_EVERYONE}
        if not (missing := wanted - self._granted(grants, members, wanted)):
            return MissingAccess(missing)
        project = self._cloud.best_effort.project
        project_grants = self._once("grants", lambda: attempt(project.grants))
        info = self._once("project", lambda: attempt(project.get))
        if isinstance(project_grants, errors.TpuctlError) or isinstance(info, errors.TpuctlError):
            unless = "the project's own policy, which could not be read, allows it"
        else:
            mine = (
                g.role for g in project_grants if g.member == self._member and not g.conditional
            )
            members |= {
                f"{_BASIC_ROLES[r]}:{self._cloud.project}" for r in _BASIC_ROLES.keys() & mine
            }
            if bucket.project_number != info.number:
                unless = "it has a role in the bucket's project"
            else:
                grants += project_grants
                unless = "it inherits a role from a folder or the organization" * bool(info.parent)
        if not (missing := wanted - self._granted(grants, members, wanted)):
            return MissingAccess(missing)
        for grant in grants:
            if (
                grant.member == self._member
                and grant.conditional
                and self._permissions_of(grant) & missing
            ):
                return MissingAccess(missing, "its conditional role applies", conditional=True)
        if not unless and any(
            g.member.startswith(_GROUPS) and self._permissions_of(g) & missing for g in grants
        ):
            unless = "it is in a group that has access"
        return MissingAccess(missing, unless)

    def _granted(
        self, grants: Iterable[Grant], members: set[str], wanted: frozenset[str]
    ) -> frozenset[str]:
        granted = frozenset[str]()
        own = (grant for grant in grants if grant.member in members and not grant.conditional)
        # The roles that need no request come first, and often settle it.
        for grant in sorted(own, key=lambda grant: grant.role not in _ROLES):
            if not wanted <= granted:
                granted |= self._permissions_of(grant)
        return granted

    def _permissions_of(self, grant: Grant) -> frozenset[str]:
        if grant.role in _BASIC_ROLES:
            # They reach objects only through the bindings that a new bucket starts with.
            return frozenset()
        if grant.role not in _ROLES:
            iam = self._cloud.best_effort.iam
            role = self._once(grant.role, lambda: attempt(lambda: iam.role(grant.role)))
            if not role or isinstance(role, errors.TpuctlError) or role.deleted or role.disabled:
                return frozenset()
            return role.permissions
        # Without uniform access, each object's own list lets the project's members read it.
        return _ROLES[grant.role] | (_GET if grant.member.startswith("project") else frozenset())
