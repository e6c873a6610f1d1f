"""What `doctor --fix` does. Every step checks first, so an interrupted run can be repeated."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tpuctl import errors
from tpuctl.cloud import secrets
from tpuctl.cloud.api_error import google_message
from tpuctl.cloud.project.iam import ACT_AS, Account
from tpuctl.cloud.project.policies import Grant, member
from tpuctl.cluster.doctor import permissions
from tpuctl.cluster.doctor.check import attempt
from tpuctl.cluster.doctor.iam import ACCOUNT_USER
from tpuctl.cluster.doctor.project import RESOURCE_MANAGER, SERVICES, disabled_apis, probes
from tpuctl.cluster.doctor.roles import Roles
from tpuctl.cluster.doctor.service_account import CREATED_BY, OWN_NAME, own_account
from tpuctl.cluster.doctor.step import Step, disabled_error, not_ours_error
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import parallel_map
from tpuctl.session import Session

_IAM = "iam.googleapis.com"
_PROPAGATION_SECONDS = 420.0
_RETRY_SECONDS = 3.0
_CONSISTENT_READS = 3
_NOT_PROPAGATED = r"does not exist|not supported for this resource"


@dataclass(frozen=True)
class Repair:
    session: Session
    with_account: bool
    """False when the user has named an account, whose roles tpuctl does not change."""
    for_compute: bool = False

    def steps(self) -> list[Step]:
        """What remains to do. Raises if an account or role with our name is not ours."""
        return [*self._enable_steps(self._disabled_apis()), *self._account_steps()]

    def apply(self, on_event: OnEvent) -> list[Step]:
        done = self._enable_apis(self._disabled_apis(), on_event)
        # Only now can the rest be read.
        steps = self._account_steps()
        # A denial can be blamed on a new account only if we are known to have the permission.
        sure = self._require_permissions(steps)
        return done + [self._run(step, on_event, sure=sure) for step in steps]

    @property
    def _email(self) -> str:
        return own_account(self.session.cloud.project)

    def _disabled_apis(self) -> list[str]:
        # The hosts ask Resource Manager whether they may delete themselves.
        more = (*[_IAM] * self.with_account, RESOURCE_MANAGER, secrets.SERVICE)
        found = attempt(lambda: disabled_apis(self.session, more))
        return found if isinstance(found, list) else [*SERVICES, *more]

    def _enable_steps(self, off: list[str]) -> list[Step]:
        enable = Step("enable", ", ".join(off), lambda: self._enable(off), "")
        return [enable] if off else []

    def _enable_apis(self, off: list[str], on_event: OnEvent) -> list[Step]:
        try:
            return [self._run(step, on_event) for step in self._enable_steps(off)]
        except (errors.SetupError, errors.Rejected) as error:
            if secrets.SERVICE not in off:
                raise
            # The whole batch fails together, and this API is optional.
            on_event(Event("fix", "", "over"))
            done = self._enable_apis([name for name in off if name != secrets.SERVICE], on_event)
            warning = "Could not enable Secret Manager. Only jobs with secrets need it."
            on_event(Event("fix", f"{warning} {error.cause}", "warning"))
            return done

    def _account_steps(self) -> list[Step]:
        if not self.with_account:
            return []
        cloud, email = self.session.cloud, self._email
        iam, project = cloud.setup.iam, cloud.setup.project
        reads: list[Callable[[], object]] = [
            lambda: iam.account(email),
            project.grants,
            lambda: iam.grants(email),
            lambda: project.permitted([ACT_AS]),
        ]
        account, *lists, permitted = parallel_map(attempt, reads)
        on_project, on_account = (found if isinstance(found, tuple) else () for found in lists)
        roles = Roles.read(self.session, on_project, for_compute=self.for_compute)
        # The roles come first: `up` uses the account once it exists, with or without them.
        steps = roles.create_steps()
        if isinstance(account, Account):
            self._require_ours(account)
        else:
            what = f"service account {email}"
            steps.append(Step("create", what, self._create_account, "iam.serviceAccounts.create"))
        steps += (*roles.grant_steps(), *roles.narrow_steps())
        users = [email]
        if cloud.principal not in (None, email) and permitted != {ACT_AS}:
            users.append(str(cloud.principal))
        missing = [user for user in users if Grant(member(user), ACCOUNT_USER) not in on_account]
        return steps + [self._act_as_step(user) for user in missing]

    def _act_as_step(self, user: str) -> Step:
        iam, grant = self.session.cloud.setup.iam, Grant(member(user), ACCOUNT_USER)
        who = "the hosts" if user == self._email else user
        what = f"{who} create TPUs and VMs that run as {OWN_NAME} ({ACCOUNT_USER})"
        needed = "iam.serviceAccounts.setIamPolicy"
        return Step("let", what, lambda: iam.grant(self._email, grant), needed, on_account=True)

    def _require_permissions(self, steps: list[Step]) -> bool:
        """Beforehand, so as not to leave an account that `up` would pick and could not use.

        Returns whether Google confirmed them.
        """
        wanted = {step.permission for step in steps}
        project = self.session.cloud.setup.project
        held = attempt(lambda: project.permitted(wanted)) if wanted else None
        if isinstance(held, frozenset) and wanted - held:
            raise errors.PermissionDenied(
                f"Could not set up service account {OWN_NAME}.",
                cause=f"{self.session.cloud.account} does not have "
                f"{permissions.describe(wanted - held)}.",
                remedy="Ask an owner of the project to run `tpuctl doctor --fix`.",
            )
        return isinstance(held, frozenset)

    def _run(self, step: Step, on_event: OnEvent, *, sure: bool = False) -> Step:
        event = Event("fix", f"{step.verb} {step.what}")
        on_event(event)
        self._retry_until_propagated(step.do, retry_denials=sure and step.on_account)
        on_event(replace(event, level="done"))
        return step

    def _retry_until_propagated(
        self, do: Callable[[], object], *, retry_denials: bool = False
    ) -> None:
        """A newly enabled API, or a new account, takes minutes to reach all of Google's servers."""
        clock = self.session.clock
        deadline = clock.time() + _PROPAGATION_SECONDS
        while isinstance(error := attempt(do), errors.TpuctlError):
            retryable = isinstance(error, errors.ApiDisabled | errors.Conflict | errors.NotFound)
            retryable |= isinstance(error, errors.Rejected) and bool(
                re.search(_NOT_PROPAGATED, google_message(error))
            )
            retryable |= retry_denials and isinstance(error, errors.PermissionDenied)
            if not retryable or clock.time() > deadline:
                raise error
            clock.sleep(_RETRY_SECONDS)

    def _enable(self, services: list[str]) -> None:
        session = self.session
        try:
            ended = session.cloud.setup.services.enable(
                services, until=session.clock.time() + _PROPAGATION_SECONDS
            )
        except errors.ApiDisabled as error:
            # Service Usage cannot turn itself on, so waiting would not help.
            raise errors.SetupError(
                error.problem, cause=error.cause, remedy=error.remedy
            ) from error
        if not ended:
            raise errors.Unavailable(
                f"Could not enable {', '.join(services)}.",
                cause="Google had not finished after 7 minutes.",
                remedy="Run `tpuctl doctor --fix` again in a few minutes.",
            )
        for probe in probes(session):
            attempt(partial(self._retry_until_propagated, probe))

    def _create_account(self) -> None:
        description = f"TPU hosts and controllers run as it. {CREATED_BY}"
        # It may be there already, and not yet readable.
        with contextlib.suppress(errors.Conflict):
            self.session.cloud.setup.iam.create_account(OWN_NAME, "tpuctl hosts", description)
        self._retry_until_propagated(self._read_account, retry_denials=True)

    def _read_account(self) -> None:
        """Until Google's servers agree, `up` might not find it. One good read is no proof."""
        for _ in range(_CONSISTENT_READS):
            if (account := self.session.cloud.setup.iam.account(self._email)) is None:
                raise errors.NotFound(
                    f"Could not read service account {self._email}.",
                    cause="Google has created it, but it is not visible yet.",
                    remedy="Run `tpuctl doctor --fix` again in a few minutes.",
                )
            self._require_ours(account)

    def _require_ours(self, account: Account) -> None:
        what = f"Service account {account.email}"
        if CREATED_BY not in account.description:
            raise not_ours_error(what)
        if account.disabled:
            raise disabled_error(what, f"service-accounts enable {account.email}")
