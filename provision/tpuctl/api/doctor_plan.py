"""Whether a project is ready for a cluster, and what `doctor --fix` would change in it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Unpack

from tpuctl import errors, units
from tpuctl.cluster.doctor.check import Status
from tpuctl.cluster.doctor.options import DoctorOptions
from tpuctl.cluster.doctor.repair import Repair
from tpuctl.cluster.doctor.run import run_checks, without_session
from tpuctl.config.options.up import DoctorArguments
from tpuctl.config.settings import Settings
from tpuctl.events import OnEvent
from tpuctl.session import Session


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    """"unknown" means that it could not be read, and says nothing either way."""
    detail: str
    fix: str
    commands: tuple[str, ...]


@dataclass(frozen=True)
class Change:
    verb: str
    what: str


@dataclass(frozen=True)
class DoctorPlan:
    project: str | None
    account: str | None
    region: str | None
    healthy: bool
    """No check found a problem."""
    checks: tuple[Check, ...]
    changed: tuple[Change, ...]
    """What `apply` did, in the plan that it returns."""
    _session: Session | None = field(repr=False, compare=False)
    _options: DoctorOptions = field(repr=False, compare=False)
    _on_event: OnEvent = field(repr=False, compare=False)

    @classmethod
    def of(
        cls,
        open_session: Callable[[], Session],
        settings: Settings,
        on_event: OnEvent,
        **arguments: Unpack[DoctorArguments],
    ) -> "DoctorPlan":
        return cls._checked(open_session, DoctorOptions.resolve(settings, arguments), on_event)

    @classmethod
    def _checked(
        cls, open_session: Callable[[], Session], options: DoctorOptions, on_event: OnEvent
    ) -> "DoctorPlan":
        session = None
        try:
            session = open_session()
        except (errors.SetupError, errors.Unavailable) as error:
            found = without_session(error)
        else:
            found = run_checks(session, options)
        checks = tuple(
            Check(name, f.status, f.detail, f.fix, f.commands) for name, f in found.items()
        )
        problems = {check.name for check in checks if check.status == "problem"}
        return cls(
            session.cloud.project if session else None,
            session.cloud.account if session else None,
            options.region,
            not problems,
            checks,
            (),
            None if problems & {"credentials", "project"} else session,
            options,
            on_event,
        )

    @property
    def repairable(self) -> bool:
        """False after a problem with the credentials or project, which skips the other checks."""
        return self._session is not None

    def require_healthy(self) -> None:
        """Raise SetupError, with this plan as its `result`, if a check found a problem."""
        if names := [check.name for check in self.checks if check.status == "problem"]:
            error = errors.SetupError(
                f"Found {units.count(len(names), 'problem')}: {', '.join(names)}.",
                cause="",
                remedy="",
            )
            error.result = self
            raise error

    def changes(self) -> tuple[Change, ...]:
        """What `apply` would do. This takes a few more reads."""
        return tuple(Change(step.verb, step.what) for step in self._repair().steps())

    def apply(self, *, yes: bool = False) -> "DoctorPlan":
        """Enable the APIs and set up the hosts' account. Return the result of checking again."""
        repair = self._repair()
        if not yes and not self.changes():
            return self
        errors.require_consent(
            [f"--fix would enable APIs or change IAM roles in project {self.project}."], yes=yes
        )
        if not (done := repair.apply(self._on_event)):
            return self
        after = self._checked(lambda: repair.session, self._options, self._on_event)
        return replace(after, changed=tuple(Change(step.verb, step.what) for step in done))

    def _repair(self) -> Repair:
        if self._session is None:
            self.require_healthy()
        assert self._session
        options = self._options
        return Repair(
            self._session,
            with_account=not options.service_account,
            for_compute=options.provisioner != "node",
        )
