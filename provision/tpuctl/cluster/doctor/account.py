"""Which service account the machines run as."""

from tpuctl import errors
from tpuctl.cloud.iam import Account, account_email, full_name
from tpuctl.cluster.doctor.check import attempt
from tpuctl.parallel import parallel_map
from tpuctl.session import Session

OWN_NAME = "tpuctl-hosts"
MARK = "Made by tpuctl doctor."
"""In the description of the account and of the role, since neither can have labels."""


def own_account(project: str) -> str:
    return account_email(OWN_NAME, project)


def hosts_account(session: Session, given: str | None) -> str:
    """The given account, else the one that `doctor --fix` made, else Compute's default one."""
    project, iam = session.cloud.project, session.cloud.glance.iam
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
            f"Project {project} has no default Compute service account.",
            cause="The hosts need an account to run as.",
            remedy="Run `tpuctl doctor --fix` to make one, or name one with --service-account.",
        )
    return default


def require_usable(email: str, found: Account | None, project: str) -> None:
    if found is None:
        raise errors.BadInput(
            f"There is no service account {email}.",
            cause="The hosts were to run as it.",
            remedy=f"Pick one from `gcloud iam service-accounts list --project {project}`, "
            "or leave out --service-account and run `tpuctl doctor --fix`.",
        )
    if found.disabled:
        raise errors.SetupError(
            f"Service account {email} is disabled.",
            cause="Hosts that ran as it could reach nothing.",
            remedy=f"Run `gcloud iam service-accounts enable {email}`, "
            "or name another with --service-account.",
        )


def _own(session: Session) -> str | None:
    email = own_account(session.cloud.project)
    try:
        found = session.cloud.glance.iam.account(email)
    except errors.Unavailable:
        # A cluster keeps its account for life, so one lost reply should not choose it.
        found = session.cloud.glance.iam.account(email)
    return email if found and MARK in found.description and not found.disabled else None


def _default_account(session: Session) -> str | None:
    try:
        return session.cloud.compute.default_service_account()
    except errors.PermissionDenied:
        if isinstance(project := attempt(session.cloud.glance.project.get), errors.TpuctlError):
            raise
        return f"{project.number}-compute@developer.gserviceaccount.com"
