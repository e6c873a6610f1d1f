"""`up` across regions. A cluster is in one, so each gets a launch of its own, and a clean-up."""

from dataclasses import replace

from tpuctl import errors, units
from tpuctl.cluster import quota
from tpuctl.cluster.reconcile import backoff, failures
from tpuctl.cluster.up import plan, races
from tpuctl.cluster.up.apply import Launch
from tpuctl.cluster.up.claim import Claim
from tpuctl.cluster.up.plan import Plan
from tpuctl.config.limit_change import LimitChange
from tpuctl.config.up_options import UpOptions
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord, CreateFailure, MachineSpec
from tpuctl.session import Session

Arrival = tuple[ClusterRecord, Location]

_LOOK_SECONDS = 5.0


def bring_up(
    session: Session, options: UpOptions, cluster_plan: Plan, on_event: OnEvent
) -> Arrival:
    spec = cluster_plan.record.spec("tpu")
    if not (spec and cluster_plan.elsewhere):
        return Launch(session, cluster_plan, on_event).run(), cluster_plan.location
    claim = Claim(session, cluster_plan, on_event)
    try:
        arrival = _Tour(session, options, cluster_plan, spec, claim, on_event).run()
    except BaseException:
        claim.release()
        raise
    try:
        claim.release()
    except errors.StillBilling as stuck:
        # Only an empty bucket is at stake, and the caller must still be handed the slice.
        warning = f"{stuck.problem} {stuck.cause} `down` will remove it."
        on_event(Event("bucket", warning, "warning"))
    return arrival


class _Tour:
    def __init__(
        self,
        session: Session,
        options: UpOptions,
        first: Plan,
        spec: MachineSpec,
        claim: Claim,
        on_event: OnEvent,
    ) -> None:
        self._session, self._first, self._spec, self._on_event = session, first, spec, on_event
        self._claim, now = claim, session.clock.time()
        home = replace(options, zones=spec.zones, region=first.record.region, exact_zone=True)
        self._stops = [home, *first.elsewhere]
        # Once for all the launches, or each would give --ttl a new start.
        self._limits = first.limits.applied(first.record.limits, now)
        self._deadline = now + min(first.wait, self._limits.ttl or first.wait)
        self._refused: dict[str | None, tuple[CreateFailure, ...]] = {}
        """By region, from its latest round."""

    def run(self) -> Arrival:
        while True:
            for index, stop in enumerate(self._stops):
                if arrival := self._visit(stop, *self._terms(self._stops[index:])):
                    return arrival
            # Only what time can fix is tried again.
            self._stops = [
                s for s in self._stops if any(map(backoff.passes, self._refused[s.region]))
            ]
            if not self._stops or self._left <= 0:
                raise self._failure()
            if self._first.detach:
                if arrival := self._visit(self._stops[0], self._left, detach=True):
                    return arrival
                raise self._failure()
            self._pause()

    @property
    def _left(self) -> float:
        return self._deadline - self._session.clock.time()

    def _terms(self, to_come: list[UpOptions]) -> tuple[float, bool]:
        """How long the first of these may wait, and whether the controller is left to do it."""
        if not self._spec.queue:
            return 0.0, False
        share = len(to_come[0].zones) / sum(len(stop.zones) for stop in to_come)
        return max(1.0, self._left * (1 if self._first.detach else share)), self._first.detach

    def _pause(self) -> None:
        clock, until = self._session.clock, units.clock_time(self._deadline)
        self._on_event(Event("tpu", f"pausing, then trying every region again until {until}"))
        end = clock.time() + min(backoff.ROUND_SECONDS, self._left)
        while clock.time() < end:
            clock.sleep(min(_LOOK_SECONDS, end - clock.time()))
            self._claim.require_standing()

    def _visit(self, stop: UpOptions, wait: float, detach: bool) -> Arrival | None:
        self._claim.require_standing()
        cluster_plan = self._draw(stop, detach) if self._refused else self._first
        if cluster_plan is None or cluster_plan.blocked:
            if cluster_plan and cluster_plan.blocked:
                self._refused[stop.region] = self._as_failures(stop, cluster_plan.blocked)
            return None
        record = replace(cluster_plan.record, limits=self._limits)
        # Each region may have a grant of its own.
        limits = LimitChange(grant_ends_at=cluster_plan.limits.grant_ends_at)
        cluster_plan = replace(cluster_plan, record=record, limits=limits, wait=wait, detach=detach)
        try:
            launch = Launch(self._session, cluster_plan, self._on_event, self._claim)
            return launch.run(), cluster_plan.location
        except (errors.Placement, errors.Unavailable) as error:
            if not isinstance(error.result, failures.Refused):
                raise
            self._refused[stop.region] = error.result.failures
            if isinstance(error, errors.GlobalQuotaExceeded):
                raise self._failure() from error
            return None

    def _draw(self, stop: UpOptions, detach: bool) -> Plan | None:
        try:
            cluster_plan = plan.draw(self._session, stop)
        except (errors.Placement, errors.Unavailable) as error:
            unasked = isinstance(error, errors.NotOffered) and not stop.zones
            self._refused[stop.region] = () if unasked else self._as_failures(stop, error)
            return None
        except (errors.BadInput, errors.SetupError) as error:
            if type(error) not in (errors.BadInput, errors.SetupError):
                raise
            # Such as a subnetwork, or a NAT, that only some regions have.
            why = f"{error.problem} {error.cause}"
            lacking = errors.NotOffered("", cause=why, remedy=error.remedy)
            self._refused[stop.region] = self._as_failures(stop, lacking)
            return None
        if not cluster_plan.new:
            raise races.conflict(stop.name)
        record, spec = cluster_plan.record, cluster_plan.record.spec("tpu") or self._spec
        note = f"Trying {stop.region}, where it is {units.dollars(spec.hourly)}/h."
        self._on_event(Event("cluster", f"Waiting in {stop.region}." if detach else note, "note"))
        for warning in set(cluster_plan.warnings) - set(self._first.warnings):
            self._on_event(Event("cluster", warning, "warning"))
        # The slice has been refused before, so the controller is made only once there is one.
        if (controller := record.spec("vm")) and not detach:
            record = record.with_spec(replace(controller, follows=True))
        others = (ref for ref in cluster_plan.leftovers if ref.location != self._claim.location)
        return replace(cluster_plan, record=record, leftovers=tuple(others))

    def _as_failures(self, stop: UpOptions, error: errors.TpuctlError) -> tuple[CreateFailure, ...]:
        cause, now = " ".join(error.cause.split()), self._session.clock.time()
        places = stop.zones or (stop.region or "",)
        failure = replace(failures.create_failure("tpu", "", error, now), cause=cause)
        return tuple(replace(failure, zone=place) for place in places)

    def _failure(self) -> errors.TpuctlError:
        refused = [failure for some in self._refused.values() for failure in some]
        error = failures.summary(f"a {self._spec.machine}", refused, self._spec)
        return quota.explained(self._session.cloud, error, self._spec)
