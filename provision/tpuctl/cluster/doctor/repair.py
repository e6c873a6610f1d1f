"""What `doctor --fix` does. Every step looks first, so a rerun takes up where a kill left off."""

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
from tpuctl.cluster.doctor import project as basics
from tpuctl.cluster.doctor.access import ACCOUNT_USER
from tpuctl.cluster.doctor.account import MARK, OWN_NAME, own_account
from tpuctl.cluster.doctor.check import attempt
from tpuctl.cluster.doctor.roles import Roles
from tpuctl.cluster.doctor.step import Step, not_ours, switched_off
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import parallel_map
from tpuctl.session import Session

_IAM = "iam.googleapis.com"
_PATIENCE = 420.0
_PAUSE = 3.0
_GOOD_READS = 3
_NOT_YET = r"does not exist|not supported for this resource"


@dataclass(frozen=True)
class Repair:
    session: Session
    with_account: bool
    """False when the user has named an account, whose roles are the user's own affair."""
    for_compute: bool = False

    def steps(self) -> list[Step]:
        """What is not seen to be done. Raises if something of another's stands in the way."""
        return [*self._enabling(self._off()), *self._granting()]

    def apply(self, on_event: OnEvent) -> list[Step]:
        done = self._switch_on(self._off(), on_event)
        # Only now can the rest be read.
        steps = self._granting()
        # A refusal can be put down to a new account only if the permission is known to be held.
        sure = self._require_permissions(steps)
        return done + [self._take(step, on_event, sure=sure) for step in steps]

    @property
    def _email(self) -> str:
        return own_account(self.session.cloud.project)

    def _off(self) -> list[str]:
        # The hosts ask Resource Manager whether they may delete themselves.
        more = (*[_IAM] * self.with_account, basics.RESOURCE_MANAGER, secrets.SERVICE)
        found = attempt(lambda: basics.disabled(self.session, more))
        return found if isinstance(found, list) else [*basics.SERVICES, *more]

    def _enabling(self, off: list[str]) -> list[Step]:
        enable = Step("enable", ", ".join(off), lambda: self._enable(off), "")
        return [enable] if off else []

    def _switch_on(self, off: list[str], on_event: OnEvent) -> list[Step]:
        try:
            return [self._take(step, on_event) for step in self._enabling(off)]
        except (errors.SetupError, errors.Rejected) as error:
            if secrets.SERVICE not in off:
                raise
            # A batch fails whole, and a project that may not have this API can do without it.
            on_event(Event("fix", "", "over"))
            done = self._switch_on([name for name in off if name != secrets.SERVICE], on_event)
            warning = f"Secret Manager stays off; only jobs with secrets need it. {error.cause}"
            on_event(Event("fix", warning, "warning"))
            return done

    def _granting(self) -> list[Step]:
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
        steps = roles.making()
        if isinstance(account, Account):
            self._own_account(account)
        else:
            what = f"service account {email}"
            steps.append(Step("create", what, self._make_account, "iam.serviceAccounts.create"))
        steps += (*roles.giving(), *roles.narrowing())
        users = [email]
        if cloud.principal not in (None, email) and permitted != {ACT_AS}:
            users.append(str(cloud.principal))
        missing = [user for user in users if Grant(member(user), ACCOUNT_USER) not in on_account]
        return steps + [self._letting(user) for user in missing]

    def _letting(self, user: str) -> Step:
        iam, grant = self.session.cloud.setup.iam, Grant(member(user), ACCOUNT_USER)
        what = f"{OWN_NAME} act as itself" if user == self._email else f"{user} act as {OWN_NAME}"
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
                cause=f"{self.session.cloud.account} lacks {permissions.in_words(wanted - held)}.",
                remedy="Ask an owner of the project to run `tpuctl doctor --fix`.",
            )
        return isinstance(held, frozenset)

    def _take(self, step: Step, on_event: OnEvent, *, sure: bool = False) -> Step:
        event = Event("fix", f"{step.verb} {step.what}")
        on_event(event)
        self._patiently(step.do, also_refusals=sure and step.on_account)
        on_event(replace(event, level="done"))
        return step

    def _patiently(self, do: Callable[[], object], *, also_refusals: bool = False) -> None:
        """What was just enabled or made is not yet known to all of Google's servers."""
        clock = self.session.clock
        deadline = clock.time() + _PATIENCE
        while isinstance(error := attempt(do), errors.TpuctlError):
            passing = isinstance(error, errors.ApiDisabled | errors.Conflict | errors.NotFound)
            passing |= isinstance(error, errors.Rejected) and bool(
                re.search(_NOT_YET, google_message(error))
            )
            passing |= also_refusals and isinstance(error, errors.PermissionDenied)
            if not passing or clock.time() > deadline:
                raise error
            clock.sleep(_PAUSE)

    def _enable(self, services: list[str]) -> None:
        session = self.session
        try:
            ended = session.cloud.setup.services.enable(
                services, until=session.clock.time() + _PATIENCE
            )
        except errors.ApiDisabled as error:
            # Service Usage cannot turn itself on, so waiting would not help.
            raise errors.SetupError(
                error.problem, cause=error.cause, remedy=error.remedy
            ) from error
        if not ended:
            raise errors.Unavailable(
                f"Could not enable {', '.join(services)}.",
                cause="Google is still at it.",
                remedy="Run `tpuctl doctor --fix` again in a few minutes.",
            )
        for probe in basics.probes(session):
            attempt(partial(self._patiently, probe))

    def _make_account(self) -> None:
        description = f"TPU hosts and controllers run as it. {MARK}"
        # It may be there already, and not yet readable.
        with contextlib.suppress(errors.Conflict):
            self.session.cloud.setup.iam.create_account(OWN_NAME, "tpuctl hosts", description)
        self._patiently(self._see_account, also_refusals=True)

    def _see_account(self) -> None:
        """Until Google's servers agree, `up` might not find it. One good read is no proof."""
        for _ in range(_GOOD_READS):
            if (account := self.session.cloud.setup.iam.account(self._email)) is None:
                raise errors.NotFound(
                    f"Could not read service account {self._email}.",
                    cause="Google accepted it, but does not show it yet.",
                    remedy="Run `tpuctl doctor --fix` again in a few minutes.",
                )
            self._own_account(account)

    def _own_account(self, account: Account) -> None:
        what = f"Service account {account.email}"
        if MARK not in account.description:
            raise not_ours(what)
        if account.disabled:
            raise switched_off(what, f"service-accounts enable {account.email}")
