"""The limits as the user gives them, to `up` or to `extend`."""

import math
from dataclasses import dataclass, replace

from tpuctl.errors import BadInput, PermissionDenied
from tpuctl.protocol.cluster import ClusterRecord, Limits
from tpuctl.units import parse_duration

DEFAULT_IDLE = 3600.0
OFF = math.inf

Given = str | float | None


@dataclass(frozen=True)
class LimitChange:
    """None leaves a limit as it is, and OFF removes it."""

    idle: float | None = None
    ttl: float | None = None
    budget: float | None = None

    @classmethod
    def parse(cls, idle: Given, ttl: Given, budget: Given) -> "LimitChange":
        def length(value: Given, option: str) -> float | None:
            return None if value is None else OFF if _off(value) else parse_duration(value, option)

        return cls(length(idle, "--idle"), length(ttl, "--ttl"), _money(budget))

    @property
    def sets_any(self) -> bool:
        return any(value not in (None, OFF) for value in (self.idle, self.ttl, self.budget))

    def unless_same(self, limits: Limits) -> "LimitChange":
        """Without what is already so, since repeating `up --ttl 2h` must not move the end."""
        pairs = ((self.idle, limits.idle), (self.ttl, limits.ttl), (self.budget, limits.budget))
        return LimitChange(*(None if new == (old or OFF) else new for new, old in pairs))

    def applied(self, limits: Limits, now: float) -> Limits:
        if self == LimitChange():
            return limits
        if self.idle is not None:
            limits = replace(limits, idle=_finite(self.idle))
        if self.ttl is not None:
            limits = replace(limits, ttl=_finite(self.ttl), ends_at=_finite(now + self.ttl))
        if self.budget is not None:
            limits = replace(limits, budget=_finite(self.budget))
        asked = limits.asked or self.sets_any
        asked &= any((limits.idle, limits.ttl, limits.budget))
        return replace(limits, asked=asked, renewed_at=now, revision=limits.revision + 1)


def powerless(record: ClusterRecord) -> PermissionDenied:
    return PermissionDenied(
        "The limit could not be kept.",
        cause=f"The hosts' account, {record.service_account}, may not delete them.",
        remedy="Run `tpuctl doctor --fix`, which makes an account that may; or go without limits "
        "(--idle off) and run `tpuctl down` yourself.",
    )


def _off(value: Given) -> bool:
    return value is False or str(value).strip().lower() in ("off", "none", "never")


def _finite(value: float) -> float | None:
    return None if value == OFF else value


def _money(value: Given) -> float | None:
    if value is None or _off(value):
        return None if value is None else OFF
    try:
        amount = float(str(value).strip().removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 < amount < math.inf:
        raise BadInput(
            f"--budget cannot be {value!r}.",
            cause="It takes US dollars, above zero, or off.",
            remedy="Write it like 50 or 12.50. A shell would swallow a $ sign.",
        )
    return amount
