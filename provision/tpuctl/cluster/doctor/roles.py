"""The custom roles of the hosts' account, and the steps that create, grant and update them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tpuctl.cloud.project.iam import Role
from tpuctl.cloud.project.policies import Grant, member
from tpuctl.cluster import lookup
from tpuctl.cluster.doctor.check import attempt
from tpuctl.cluster.doctor.permissions import COMPUTE_ROLE, HOSTS_ROLE, describe
from tpuctl.cluster.doctor.service_account import (
    COMPUTE_ROLE_ID,
    CREATED_BY,
    OWN_NAME,
    ROLE_ID,
    own_account,
    own_role,
)
from tpuctl.cluster.doctor.step import Step, disabled_error, not_ours_error
from tpuctl.session import Session

_PERMISSIONS = {ROLE_ID: HOSTS_ROLE, COMPUTE_ROLE_ID: COMPUTE_ROLE}
_TITLES = {
    ROLE_ID: ("tpuctl hosts", "Lets a cluster replace its TPU and delete its own machines."),
    COMPUTE_ROLE_ID: ("tpuctl hosts, Compute Engine", "Lets a cluster make VMs and groups."),
}


@dataclass(frozen=True)
class Roles:
    session: Session
    found: Mapping[str, Role | None]
    """The roles that the account needs, by id. None for one that is missing or unreadable."""
    granted: Sequence[Grant]
    why_compute: str

    @classmethod
    def read(cls, session: Session, granted: Sequence[Grant], *, for_compute: bool) -> "Roles":
        def look(role_id: str) -> Role | None:
            name = own_role(session.cloud.project, role_id)
            role = attempt(lambda: session.cloud.setup.iam.role(name))
            return _require_ours(session, role) if isinstance(role, Role) else None

        found, why = {ROLE_ID: look(ROLE_ID)}, ""
        wanted = for_compute or _grant(session, COMPUTE_ROLE_ID) in granted
        if not wanted and _compute_permissions(found[ROLE_ID]):
            why = _compute_in_use(session)
        if wanted or why:
            found[COMPUTE_ROLE_ID] = look(COMPUTE_ROLE_ID)
        return cls(session, found, granted, why)

    def create_steps(self) -> list[Step]:
        steps = []
        for role_id, role in self.found.items():
            make, wanted = partial(self._make, role_id), _PERMISSIONS[role_id]
            if role is None:
                what = f"role {role_id}, with {len(wanted)} permissions"
                steps.append(Step("create", what, make, "iam.roles.create"))
            elif role.deleted:
                steps.append(Step("restore", f"role {role_id}", make, "iam.roles.undelete"))
            elif missing := wanted - role.permissions:
                what = f"{describe(missing)} to role {role_id}"
                steps.append(Step("add", what, make, "iam.roles.update"))
        return steps

    def grant_steps(self) -> list[Step]:
        steps, needed = [], "resourcemanager.projects.setIamPolicy"
        for role_id in self.found:
            if (grant := _grant(self.session, role_id)) not in self.granted:
                why = self.why_compute if role_id == COMPUTE_ROLE_ID else ""
                give = partial(self.session.cloud.setup.project.grant, grant)
                steps.append(Step("give", f"role {role_id} to {OWN_NAME}{why}", give, needed))
        return steps

    def narrow_steps(self) -> list[Step]:
        """An earlier tpuctl put both roles' permissions in one. What others added to it stays."""
        if not (extra := _compute_permissions(self.found[ROLE_ID])):
            return []
        what = f"{describe(extra)} from role {ROLE_ID}"
        return [Step("remove", what, self._narrow, "iam.roles.update")]

    def _make(self, role_id: str) -> None:
        iam, wanted = self.session.cloud.setup.iam, _PERMISSIONS[role_id]
        name = own_role(self.session.cloud.project, role_id)
        if (role := iam.role(name)) is None:
            title, description = _TITLES[role_id]
            iam.create_role(name, title, f"{description} {CREATED_BY}", wanted)
            return
        if _require_ours(self.session, role).deleted:
            iam.undelete_role(role)
            role = iam.role(name) or role
        if wanted - role.permissions:
            iam.update_role(role, role.permissions | wanted)

    def _narrow(self) -> None:
        iam = self.session.cloud.setup.iam
        if (role := iam.role(own_role(self.session.cloud.project))) and _compute_permissions(role):
            iam.update_role(role, role.permissions - COMPUTE_ROLE)


def _compute_permissions(role: Role | None) -> frozenset[str]:
    return role.permissions & COMPUTE_ROLE if role else frozenset()


def _grant(session: Session, role_id: str) -> Grant:
    project = session.cloud.project
    return Grant(member(own_account(project)), own_role(project, role_id))


def _compute_in_use(session: Session) -> str:
    """Why the permissions must move to the other role: a group cannot be deleted without them."""
    discovered = lookup.discover(session)
    for ref in (ref for ref in discovered.refs if ref.live):
        record = ref.record
        if record is None or (
            record.service_account == own_account(session.cloud.project)
            and any(spec.api == "compute" for spec in record.specs)
        ):
            return f", since cluster {ref.name} may need it"
    return ", since not all clusters could be listed" if discovered.gaps else ""


def _require_ours(session: Session, role: Role) -> Role:
    role_id = role.name.rpartition("/")[2]
    if CREATED_BY not in role.description:
        raise not_ours_error(f"Role {role.name}")
    if role.disabled:
        command = f"roles update {role_id} --stage GA --project {session.cloud.project}"
        raise disabled_error(f"Role {role_id}", command)
    return role
