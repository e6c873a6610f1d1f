"""Everything in the project that bills or holds quota, and which of it `gc` would delete."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tpuctl import errors
from tpuctl.catalog import prices
from tpuctl.cluster.down.teardown import Item
from tpuctl.cluster.gc.delete import GcResult, OrphanDeleter
from tpuctl.cluster.gc.report import Finding, findings
from tpuctl.cluster.listing import Gap, Kind
from tpuctl.events import OnEvent
from tpuctl.session import Session
from tpuctl.units import first_few

_MAX_ZONES = 4
_PLURALS: dict[Kind, str] = {
    "tpu": "TPUs",
    "queued": "queued resources",
    "vm": "VMs",
    "group": "instance groups",
    "policy": "workload policies",
    "template": "instance templates",
    "disk": "disks",
    "secret": "secrets",
    "bucket": "buckets",
}


@dataclass(frozen=True)
class GcPlan:
    project: str
    owner: str
    resources: tuple[Finding, ...]
    deletes: tuple[Item, ...]
    """Those that are ours and orphaned."""
    unread: tuple[Gap, ...]
    """Listings that failed. Each may hide more resources."""
    complete: bool
    """Every listing and every record could be read."""
    needs_consent: tuple[str, ...]
    """Why applying it needs `yes`: it would end a live run."""
    prices_as_of: str
    simulated: bool
    _session: Session = field(repr=False, compare=False)
    _on_event: OnEvent = field(repr=False, compare=False)

    @classmethod
    def of(cls, session: Session, on_event: OnEvent) -> "GcPlan":
        found, gaps = findings(session)
        gaps = [gap for gap in gaps if _matters(session, gap, found)]
        return cls(
            session.cloud.project,
            session.owner,
            tuple(found),
            tuple(f.item for f in found if f.verdict == "orphaned"),
            tuple(gaps),
            not gaps and all(f.verdict != "unknown" for f in found),
            tuple(
                f"Run {f.classification.live_run} is running on {f.name}, and would be killed."
                for f in found
                if f.classification.live_run
            ),
            prices.AS_OF,
            session.settings.simulated,
            session,
            on_event,
        )

    def require_complete(self) -> None:
        """Raise, with this plan as the error's `result`, unless everything could be read."""
        if error := self._incomplete_error():
            error.result = self
            raise error

    def apply(self, *, yes: bool = False) -> GcResult:
        """Delete the orphans, and return once each is confirmed to be gone.

        Raises StillBilling if one was not, or if a failed listing could hide another.
        """
        errors.require_consent(self.needs_consent, yes=yes)
        orphans = [f for f in self.resources if f.verdict == "orphaned"]
        deleter = OrphanDeleter(self._session, orphans, self._on_event)
        deleter.run()
        result, error = deleter.result, self._incomplete_error()
        unconfirmed = [str(item) for item in result.remaining]
        unconfirmed += (str(f.item) for f in self.resources if f.verdict == "unknown")
        if self.unread:
            unconfirmed.append("resources that could not be listed")
        if unconfirmed:
            causes = [e.summary for e in deleter.failures]
            remedies = [e.remedy for e in deleter.failures]
            error = errors.StillBilling(
                unconfirmed,
                cause=_lines([*causes, error.cause if error else ""]),
                remedy=_lines(
                    [*remedies, error.remedy if error else "", "Run `tpuctl gc --delete` again."]
                ),
            )
        if error:
            error.result = result
            raise error
        return result

    def _incomplete_error(self) -> errors.TpuctlError | None:
        unknown = [(f, f.classification.error) for f in self.resources if f.classification.error]
        failures = [gap.error for gap in self.unread] + [error for _, error in unknown]
        if not failures:
            return None
        setup = any(isinstance(error, errors.SetupError) for error in failures)
        return (errors.SetupError if setup else errors.Unavailable)(
            "The list is incomplete.",
            cause=_lines([*_describe_gaps(self.unread), *(f.reason for f, _ in unknown)]),
            remedy=_lines([error.remedy for error in failures]),
        )


def _matters(session: Session, gap: Gap, found: Sequence[Finding]) -> bool:
    """Secret Manager is optional, so having no access matters only to those who used it."""
    if gap.kind != "secret" or not isinstance(gap.error, errors.SetupError):
        return True
    records = (f.classification.ref.record for f in found if f.classification.ref)
    used = any(r and r.has_secrets and r.owner == session.owner for r in records)
    return used and not isinstance(gap.error, errors.ApiDisabled)


def _describe_gaps(gaps: Sequence[Gap]) -> list[str]:
    # Grouped by error class, or one missing permission would be repeated for forty zones.
    groups: dict[tuple[Kind, type], list[Gap]] = {}
    for gap in gaps:
        groups.setdefault((gap.kind, type(gap.error)), []).append(gap)
    lines = []
    for (kind, _), same in groups.items():
        zones = [gap.zone for gap in same if gap.zone]
        where = f" in {first_few(zones, _MAX_ZONES)}" if zones else ""
        lines.append(f"Could not list {_PLURALS[kind]}{where}. {same[0].cause}")
    return lines


def _lines(texts: Sequence[str]) -> str:
    return "\n".join(dict.fromkeys(filter(None, texts)))
