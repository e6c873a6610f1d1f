"""What the caller may do, which Google will say, and what the hosts may, which it will not."""

from dataclasses import dataclass

from tpuctl import errors
from tpuctl.cloud.project.iam import ACT_AS, Role, project_of
from tpuctl.cloud.project.policies import Grant, member
from tpuctl.cluster.doctor import permissions as needs
from tpuctl.cluster.doctor.account import ROLE_ID, own_account, own_role
from tpuctl.cluster.doctor.check import Finding, Status, attempt
from tpuctl.cluster.doctor.context import Context
from tpuctl.parallel import parallel_map

ACCOUNT_USER = "roles/iam.serviceAccountUser"
CONDITIONAL = "its conditional role applies"
_HOLD_ALL = {"roles/owner", "roles/editor"}
_SINGLE = ("user:", "serviceAccount:", "deleted:")


@dataclass(frozen=True)
class Lack:
    permissions: frozenset[str]
    doubt: str = ""
    """How it might hold them all the same. Without one, the lack is proven."""


def caller(context: Context, more: frozenset[str] = frozenset()) -> Finding:
    """Lacking any of `more` is only a warning."""
    provisioners, account = context.target.provisioners, context.target.account
    vital = needs.to("create", provisioners) | needs.to("delete", provisioners) | {ACT_AS}
    missing = (vital | more) - context.apis.project.permitted(vital | more | {ACT_AS})
    # It can be granted on the account alone, and one of another project is not covered by ours.
    if account and (ACT_AS in missing or project_of(account) not in (None, context.project)):
        refused = attempt(lambda: context.apis.iam.may_act_as(account)) is False
        missing = missing | {ACT_AS} if refused else missing - {ACT_AS}
    elif not account:
        missing -= {ACT_AS}
    if not missing:
        return Finding("ok", "You may create and delete the machines.")
    who = member(context.session.cloud.principal or "YOUR_ADDRESS")
    commands = grant_commands(context, who, missing)
    detail, fix = f"You lack {_in_words(missing, account)}.", "Ask an owner of the project to run:"
    if not missing & vital:
        return Finding("warning", detail, fix, commands)
    # A condition on the resource's name fails a test on the project, and passes the real call.
    grants = attempt(context.grants)
    if isinstance(grants, tuple) and any(g.conditional and _may_cover(g, who) for g in grants):
        return Finding("warning", f"{detail} A conditional role may make up for it.", fix, commands)
    return Finding("problem", detail, fix, commands)


def hosts_lack(context: Context, more: frozenset[str] = frozenset()) -> Lack:
    """Worked out from the policies, of what it takes to delete the machines and replace a slice."""
    provisioner, account = context.target.slice_provisioner, context.account
    wanted = needs.to("delete", context.target.provisioners) | more
    if provisioner and context.target.controller:
        wanted |= needs.to("create", [provisioner]) | {ACT_AS}
    who, grants = member(account), context.grants()
    missing = _not_granted(context, who, grants, wanted)
    if ACT_AS in missing:
        on_itself = attempt(lambda: context.apis.iam.grants(account))
        if isinstance(on_itself, errors.TpuctlError):
            if missing == {ACT_AS}:
                raise on_itself
            missing -= {ACT_AS}
        else:
            missing -= {ACT_AS} - _not_granted(context, who, on_itself, frozenset({ACT_AS}))
            grants += on_itself
    # The account that --fix made gets its roles from --fix, and not from further up.
    doubtful = missing and account != own_account(context.project)
    return Lack(missing, _doubt(context, who, grants) if doubtful else "")


def hosts_finding(context: Context, lack: Lack) -> Finding:
    account, missing = context.account, lack.permissions
    if not missing:
        if outdated := _outdated_role(context):
            return outdated
        replacing = " and replace a lost slice" if context.target.controller else ""
        return Finding("ok", f"{account} may delete the machines{replacing}.")
    deletes = needs.to("delete", context.target.provisioners)
    losses = [
        *(["replace a lost slice"] if missing - deletes else []),
        *(["delete the machines when a limit is reached"] if missing & deletes else []),
    ]
    detail = f"The hosts' account, {account}, lacks {_in_words(missing, 'itself')}"
    detail += f", unless {lack.doubt}." if lack.doubt else "."
    detail += f" Without that it cannot {' or '.join(losses)}."
    status: Status = "warning" if lack.doubt else "problem"
    if is_users(context):
        commands = grant_commands(context, member(account), missing)
        return Finding(status, detail, "Give it the roles:", commands)
    return Finding(status, detail, "Set up an account that can:", (_fix_command(context),))


def _outdated_role(context: Context) -> Finding | None:
    if context.account != own_account(context.project):
        return None
    role = attempt(lambda: context.role(own_role(context.project)))
    if not isinstance(role, Role):
        return None
    if role.permissions & needs.COMPUTE_ROLE:
        detail = (
            f"Role {ROLE_ID} is wider than it need be: it lets a job start VMs, and change the "
            "metadata of any VM in the project."
        )
        return Finding("warning", detail, "Narrow it:", (_fix_command(context),))
    if needs.TELEMETRY - role.permissions:
        detail = f"Role {ROLE_ID} does not let the hosts write logs and metrics."
        return Finding("warning", detail, "Add that:", (_fix_command(context),))
    return None


def _fix_command(context: Context) -> str:
    return "tpuctl doctor --fix" + " --api compute" * context.target.from_compute


def is_users(context: Context) -> bool:
    """Whether the hosts' account is neither Google's default one nor ours."""
    return bool(project_of(context.account)) and context.account != own_account(context.project)


def grant_commands(context: Context, who: str, missing: frozenset[str]) -> tuple[str, ...]:
    commands = [
        f"gcloud projects add-iam-policy-binding {context.project} --member {who} --role {role}"
        for role in needs.roles_with(missing)
    ]
    if ACT_AS in missing:
        commands.append(
            f"gcloud iam service-accounts add-iam-policy-binding {context.account} "
            f"--member {who} --role {ACCOUNT_USER} "
            f"--project {project_of(context.account) or context.project}"
        )
    return tuple(commands)


def _not_granted(
    context: Context, who: str, grants: tuple[Grant, ...], wanted: frozenset[str]
) -> frozenset[str]:
    names = {grant.role for grant in grants if grant.member == who and not grant.conditional}
    if names & _HOLD_ALL:
        return frozenset()
    if ACCOUNT_USER in names:
        names, wanted = names - {ACCOUNT_USER}, wanted - {ACT_AS}
    roles = parallel_map(lambda name: attempt(lambda: context.role(name)), sorted(names))
    for role in roles:
        if (
            role
            and not isinstance(role, errors.TpuctlError)
            and not (role.deleted or role.disabled)
        ):
            wanted -= role.permissions
    if wanted and (unread := [role for role in roles if isinstance(role, errors.TpuctlError)]):
        raise unread[0]
    return wanted


def _doubt(context: Context, who: str, grants: tuple[Grant, ...]) -> str:
    if any(grant.member == who and grant.conditional for grant in grants):
        return CONDITIONAL
    info = attempt(context.info)
    if isinstance(info, errors.TpuctlError) or info.parent:
        return "it inherits them from a folder, the organisation or a group"
    if any(not grant.member.startswith(_SINGLE) for grant in grants):
        return "it has them through a group"
    return ""


def _may_cover(grant: Grant, who: str) -> bool:
    return grant.member == who or not grant.member.startswith(_SINGLE)


def _in_words(missing: frozenset[str], account: str | None) -> str:
    acting = [f"{ACT_AS} on {account}"] if ACT_AS in missing else []
    others = [needs.in_words(missing - {ACT_AS})] if missing - {ACT_AS} else []
    return ", and ".join((*others, *acting))
