"""The result of a check (`Finding`), and running checks in parallel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from tpuctl.cloud.errors import is_missing_role
from tpuctl.errors import ApiDisabled, BadInput, SetupError, TpuctlError
from tpuctl.parallel import parallel_map

T = TypeVar("T")
S = TypeVar("S")

_VIEWER_HINT = "This check requires roles/viewer on the project."

Status = Literal["ok", "warning", "problem", "unknown"]
"""A warning is less serious than a problem, or depends on something that cannot be read."""


@dataclass(frozen=True)
class Finding:
    status: Status
    detail: str
    fix: str = ""
    commands: tuple[str, ...] = ()

    @property
    def remedy(self) -> str:
        return "\n".join(filter(None, (self.fix, *(f"  {line}" for line in self.commands))))


def unknown(error: TpuctlError) -> Finding:
    # What was being read adds nothing when a whole API is off.
    detail = error.cause if isinstance(error, ApiDisabled) else error.summary
    # The usual advice is an admin role, but a check only reads.
    return Finding("unknown", detail, _VIEWER_HINT if is_missing_role(error) else error.remedy)


def problem_from(error: TpuctlError) -> Finding:
    return Finding("problem", error.summary, error.remedy)


def is_conclusive(error: TpuctlError) -> bool:
    """Whether it was concluded from Google's answers, and is not a failure to get one."""
    return error.__cause__ is None and type(error) in (BadInput, SetupError)


def run(checks: Mapping[str, Callable[[S], Finding | None]], subject: S) -> dict[str, Finding]:
    """A check returns None where it does not apply, and raises where it cannot tell."""

    def one(check: Callable[[S], Finding | None]) -> Finding | None:
        try:
            return check(subject)
        except TpuctlError as error:
            return unknown(error)

    found = zip(checks, parallel_map(one, checks.values()), strict=True)
    return {name: finding for name, finding in found if finding}


def attempt(read: Callable[[], T]) -> T | TpuctlError:
    try:
        return read()
    except TpuctlError as error:
        return error
