"""A change to a cluster's cost limits, as `up` and `extend` ask for it."""

from dataclasses import dataclass, replace

from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.options.value_types import OFF
from tpuctl.errors import PermissionDenied
from tpuctl.protocol.cluster import ClusterRecord, Limits

DEFAULT_IDLE = 3600.0

LimitValue = str | float | None


@dataclass(frozen=True)
class LimitChange:
    """None leaves a limit as it is, and OFF removes it."""

    idle: float | None = None
    ttl: float | None = None
    budget: float | None = None
    grant_ends_at: float | None = None

    @classmethod
    def parse(cls, idle: LimitValue, ttl: LimitValue, budget: LimitValue) -> "LimitChange":
        given = {"idle": idle, "ttl": ttl, "budget": budget}
        return cls(**{n: UP_OPTIONS[n].value_of(v) for n, v in given.items() if v is not None})

    @property
    def sets_any(self) -> bool:
        return any(value not in (None, OFF) for value in (self.idle, self.ttl, self.budget))

    def unless_same(self, limits: Limits) -> "LimitChange":
        """Without what is already so, since repeating `up --ttl 2h` must not move the end."""
        pairs = (
            (self.idle, limits.idle),
            (self.ttl, limits.ttl),
            (self.budget, limits.budget),
            (self.grant_ends_at, limits.grant_ends_at),
        )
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
        if self.grant_ends_at is not None:
            limits = replace(limits, grant_ends_at=_finite(self.grant_ends_at))
        return replace(limits, renewed_at=now, revision=limits.revision + 1)


def powerless(record: ClusterRecord) -> PermissionDenied:
    return PermissionDenied(
        "The limit could not be kept.",
        cause=f"The hosts' account, {record.service_account}, may not delete them.",
        remedy="Run `tpuctl doctor --fix`, which makes an account that may; or go without limits "
        "(--idle off) and run `tpuctl down` yourself.",
    )


def _finite(value: float) -> float | None:
    return None if value == OFF else value
