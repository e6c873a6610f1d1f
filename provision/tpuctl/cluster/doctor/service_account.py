"""Chooses the service account that the hosts run as."""

from collections.abc import Callable

from tpuctl import errors
from tpuctl.cloud.project.iam import Account, account_email, full_name
from tpuctl.cloud.project.policies import Grant, member
from tpuctl.cluster.doctor.check import attempt
from tpuctl.parallel import parallel_map
from tpuctl.session import Session

OWN_NAME = "tpuctl-hosts"
ROLE_ID = "tpuctlHosts"
COMPUTE_ROLE_ID = "tpuctlHostsCompute"
CREATED_BY = "Made by tpuctl doctor."
"""In the description of the account and of the role, since neither can have labels."""


def own_account(project: str) -> str:
    return account_email(OWN_NAME, project)


def own_role(project: str, role_id: str = ROLE_ID) -> str:
    return f"projects/{project}/roles/{role_id}"


def hosts_account(
    session: Session, given: str | None, warn: Callable[[str], None] = lambda text: None
) -> str:
    """The given account, else the one that `doctor --fix` made, else Compute's default one."""
    project, iam = session.cloud.project, session.cloud.best_effort.iam
    if given:
        email = full_name(given, project)
        if not isinstance(found := attempt(lambda: iam.account(email)), errors.TpuctlError):
            require_usable(email, found, project)
        return email
    own, default = parallel_map(attempt, [lambda: _own(session), lambda: _default_account(session)])
    if isinstance(own, str):
        return own
    if isinstance(default, errors.TpuctlError):
        raise default
    if not default:
        raise errors.SetupError(
            f"Project {project} has no default Compute Engine service account.",
            cause="The hosts need a service account to run as.",
            remedy="Run `tpuctl doctor --fix` to create one, or name one with --service-account.",
        )
    if isinstance(own, errors.PermissionDenied | errors.Unavailable):
        warn(
            "The hosts will run as Compute Engine's default service account, because tpuctl "
            f"could not check whether {OWN_NAME} exists. {own.cause} "
            f"If it does, add --service-account {OWN_NAME}."
        )
    return default


def require_usable(email: str, found: Account | None, project: str) -> None:
    if found is None:
        raise errors.BadInput(
            f"There is no service account {email}.",
            cause="The hosts need a service account to run as.",
            remedy=f"Pick one from `gcloud iam service-accounts list --project {project}`, "
            "or leave out --service-account and run `tpuctl doctor --fix`.",
        )
    if found.disabled:
        raise errors.SetupError(
            f"Service account {email} is disabled.",
            cause="Hosts that run as it cannot call any Google API.",
            remedy=f"Run `gcloud iam service-accounts enable {email}`, "
            "or name another with --service-account.",
        )


def _own(session: Session) -> str | None:
    email = own_account(session.cloud.project)
    try:
        found = session.cloud.best_effort.iam.account(email)
    except (errors.PermissionDenied, errors.Unavailable):
        # A cluster keeps its account for life, so one failed read should not choose it. Reads
        # of a new account fail for a while, but the project's policy shows at once that it is ours.
        grant = Grant(member(email), own_role(session.cloud.project))
        return email if grant in session.cloud.best_effort.project.grants() else None
    return email if found and CREATED_BY in found.description and not found.disabled else None


def _default_account(session: Session) -> str | None:
    try:
        return session.cloud.compute.default_service_account()
    except errors.PermissionDenied:
        if isinstance(
            project := attempt(session.cloud.best_effort.project.get), errors.TpuctlError
        ):
            raise
        return f"{project.number}-compute@developer.gserviceaccount.com"
