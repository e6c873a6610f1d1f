"""Every error that tpuctl raises on purpose. Each says what failed, why, and what to do."""

from collections.abc import Sequence


class TpuctlError(Exception):
    exit_code = 1

    def __init__(self, problem: str, *, cause: str, remedy: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.cause = cause
        self.remedy = remedy
        self.result: object = None
        """What the call had achieved when it failed, where that matters."""
        self.topic = ""
        """What Google's message is about, where it matters: "reservation" or "vm_quota"."""

    @property
    def summary(self) -> str:
        """What failed and why, without the remedy."""
        return f"{self.problem} {self.cause}".strip()

    def __str__(self) -> str:
        return f"{self.problem} {self.cause} {self.remedy}"


class BadInput(TpuctlError):
    """An argument, setting or file is wrong."""

    exit_code = 2


class NeedsConsent(BadInput):
    """The request would destroy data, a live run or another person's cluster."""


def require_consent(reasons: Sequence[str], *, yes: bool, consequence: str = "") -> None:
    if reasons and not yes:
        raise NeedsConsent(
            " ".join(reasons),
            cause=f"The command stopped because it needs your confirmation. {consequence}".strip(),
            remedy="Add -y to go ahead anyway (in Python, yes=True).",
        )


class NoCluster(TpuctlError):
    """There is no such cluster, or it does not have the TPU or VM that the command needs."""


class Placement(TpuctlError):
    """One place refused a resource. Another place, or a later try, may not."""

    exit_code = 3


class NoCapacity(Placement):
    """The zone has no such hardware to spare."""


class NotOffered(Placement):
    """The zone does not offer this hardware, in this mode, to this project."""

    exit_code = 2


class ZoneHidden(NotOffered):
    """The zone does not exist, or a policy hides it from the project."""


class ZoneClosed(Placement):
    """The zone has the hardware, but not for this project. No role would change that."""


class CreationFailed(Placement):
    """Google took the resource back before it was ready, or failed without saying why."""


class QuotaExceeded(Placement):
    """The project may not have more of this in the zone."""


class RegionQuotaExceeded(QuotaExceeded):
    """The quota is regional, so the region's other zones would refuse too."""


class GlobalQuotaExceeded(RegionQuotaExceeded):
    """No zone anywhere would help."""


class Throttled(Placement):
    """Google kept refusing creates for their rate, through every pause."""


class BootFailed(TpuctlError):
    """The machine came up, but an agent on it did not become ready."""


class SetupError(TpuctlError):
    """Credentials, permissions or the project need attention."""

    exit_code = 4


class NoCredentials(SetupError):
    pass


class NoProject(SetupError):
    pass


class ApiDisabled(SetupError):
    pass


class BillingDisabled(SetupError):
    pass


class PermissionDenied(SetupError):
    pass


class Unavailable(TpuctlError):
    """No usable answer came. The request may or may not have taken effect."""


class RateLimited(Unavailable):
    """Google asked us to slow down. The request did not take effect."""


class NotFound(TpuctlError):
    pass


class Conflict(TpuctlError):
    """The name is taken, or the resource is busy with another change."""


class Rejected(TpuctlError):
    """Google refused the request for a reason that no retry will change."""


class UnreadableRecord(TpuctlError):
    """A stored record is damaged."""


class NewerRecord(UnreadableRecord):
    """A newer tpuctl wrote it, so this one must not act on it."""


class StillBilling(TpuctlError):
    """Something of ours was not seen to be gone."""

    exit_code = 5

    def __init__(self, remaining: Sequence[str], *, cause: str, remedy: str) -> None:
        super().__init__(
            f"May still be billing: {', '.join(remaining)}.", cause=cause, remedy=remedy
        )
        self.remaining = tuple(remaining)


class Interrupted(TpuctlError):
    exit_code = 130
