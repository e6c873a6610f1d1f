"""What `down` would delete, to be read before it is applied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tpuctl import errors
from tpuctl.cluster.down.bucket import Kept
from tpuctl.cluster.down.plan import make
from tpuctl.cluster.down.teardown import DownResult, Item, Teardown, ends_cluster
from tpuctl.cluster.secrets import detected
from tpuctl.events import OnEvent
from tpuctl.protocol.cluster import Role
from tpuctl.session import Session


@dataclass(frozen=True)
class DownPlan:
    name: str | None
    id: str | None
    project: str
    ends_cluster: bool
    deletes: tuple[Item, ...]
    keeps: tuple[Kept, ...]
    unfinished_runs: tuple[int, ...]
    warnings: tuple[str, ...]
    needs_consent: tuple[str, ...]
    """Why applying it needs `yes`: it would destroy data, a live run or someone else's cluster."""
    simulated: bool
    _remove: Callable[[bool], DownResult] = field(repr=False, compare=False)

    def apply(self, *, yes: bool = False) -> DownResult:
        """Return once each resource is confirmed to be deleted; otherwise raise StillBilling.

        Unless the plan purges, a file that a host cannot save raises NeedsConsent instead.
        """
        errors.require_consent(self.needs_consent, yes=yes)
        return self._remove(yes)

    def is_for_another_than(self, cluster_id: str) -> bool:
        """Whether a later cluster is known to have taken the name."""
        return self.id not in (None, cluster_id)

    @classmethod
    def of(
        cls,
        session: Session,
        name: str | None,
        roles: Sequence[Role],
        *,
        purge: bool,
        on_event: OnEvent,
    ) -> "DownPlan":
        plan = make(session, name, roles, purge=purge)
        refs = plan.refs

        def remove(yes: bool) -> DownResult:
            reason = f"{session.owner} deleted it"
            result = Teardown(session, on_event, save_first=True, may_end_runs=yes).run(
                refs, roles, reason=reason, purge=purge
            )
            for ref in refs:
                if result.kept and ends_cluster(ref, roles):
                    detected.discard_all(session, ref)
            return result

        return cls(
            refs[0].name if refs else name,
            refs[0].id if refs else None,
            session.cloud.project,
            all(ends_cluster(ref, roles) for ref in refs),
            plan.deletes,
            plan.keeps,
            plan.unfinished_runs,
            plan.warnings,
            plan.needs_consent,
            session.settings.simulated,
            remove,
        )
