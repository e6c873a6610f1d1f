"""Tries other regions for `up`. A cluster is in one region, so each gets a cluster of its own."""

from dataclasses import replace

from tpuctl import errors, units
from tpuctl.cluster import quota
from tpuctl.cluster.reconcile import backoff, failures
from tpuctl.cluster.up import races
from tpuctl.cluster.up.apply import Creator, Meanwhile
from tpuctl.cluster.up.claim import Claim
from tpuctl.cluster.up.plan import Plan, make
from tpuctl.config.limit_change import LimitChange
from tpuctl.config.resolved_options import UpOptions
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord, CreateFailure
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.session import Session

Created = tuple[ClusterRecord, Location]

_CHECK_SECONDS = 5.0


def bring_up(
    session: Session,
    options: UpOptions,
    plan: Plan,
    on_event: OnEvent,
    meanwhile: Meanwhile | None = None,
) -> Created:
    spec = plan.record.spec("tpu")
    if not (spec and plan.other_regions):
        return Creator(session, plan, on_event, None, meanwhile).run(), plan.location
    claim = Claim(session, plan, on_event)
    try:
        created = _RegionSearch(session, options, plan, spec, claim, on_event, meanwhile).run()
    except BaseException:
        claim.release()
        raise
    try:
        claim.release()
    except errors.StillBilling as error:
        # Only an empty bucket is at stake, and the caller must still get the cluster.
        warning = f"{error.summary} `tpuctl down` will delete it."
        on_event(Event("bucket", warning, "warning"))
    return created


class _RegionSearch:
    def __init__(
        self,
        session: Session,
        options: UpOptions,
        first: Plan,
        spec: MachineSpec,
        claim: Claim,
        on_event: OnEvent,
        meanwhile: Meanwhile | None,
    ) -> None:
        self._meanwhile = meanwhile
        self._session, self._first, self._spec, self._on_event = session, first, spec, on_event
        self._claim, now = claim, session.clock.time()
        home = replace(options, zones=spec.zones, region=first.record.region, exact_zone=True)
        self._regions = [home, *first.other_regions]
        # Once for all regions, or each would restart --ttl.
        self._limits = first.limits.applied(first.record.limits, now)
        self._deadline = now + min(first.wait, self._limits.ttl or first.wait)
        self._failures: dict[str | None, tuple[CreateFailure, ...]] = {}
        """By region, from its latest round."""

    def run(self) -> Created:
        while True:
            for index, options in enumerate(self._regions):
                if created := self._try(options, *self._wait_for(self._regions[index:])):
                    return created
            # Retry only the regions whose failures may pass.
            self._regions = [
                s for s in self._regions if any(map(backoff.is_transient, self._failures[s.region]))
            ]
            if not self._regions or self._seconds_left <= 0:
                raise self._failure()
            if self._first.detach:
                if created := self._try(self._regions[0], self._seconds_left, detach=True):
                    return created
                raise self._failure()
            self._pause()

    @property
    def _seconds_left(self) -> float:
        return self._deadline - self._session.clock.time()

    def _wait_for(self, remaining: list[UpOptions]) -> tuple[float, bool]:
        """How long the first of these may wait, and whether the controller does the waiting."""
        if not self._spec.queue:
            return 0.0, False
        share = len(remaining[0].zones) / sum(len(options.zones) for options in remaining)
        detach = self._first.detach
        return max(1.0, self._seconds_left * (1 if detach else share)), detach

    def _pause(self) -> None:
        clock, until = self._session.clock, units.clock_time(self._deadline)
        self._on_event(Event("tpu", f"pausing, then trying every region again until {until}"))
        end = clock.time() + min(backoff.ROUND_SECONDS, self._seconds_left)
        while clock.time() < end:
            clock.sleep(min(_CHECK_SECONDS, end - clock.time()))
            self._claim.require_not_deleted()

    def _try(self, options: UpOptions, wait: float, detach: bool) -> Created | None:
        self._claim.require_not_deleted()
        plan = self._plan(options, detach) if self._failures else self._first
        if plan and plan.region_error:
            self._note_failure(options, plan.region_error)
        if plan is None or plan.region_error:
            return None
        record = replace(plan.record, limits=self._limits)
        # Each region may have a grant of its own.
        limits = LimitChange(grant_ends_at=plan.limits.grant_ends_at)
        plan = replace(plan, record=record, limits=limits, wait=wait, detach=detach)
        try:
            creator = Creator(self._session, plan, self._on_event, self._claim, self._meanwhile)
            return creator.run(), plan.location
        except (errors.Placement, errors.Unavailable) as error:
            if not isinstance(error.result, failures.FailureReport):
                raise
            self._failures[options.region] = error.result.failures
            if isinstance(error, errors.GlobalQuotaExceeded):
                raise self._failure() from error
            return None

    def _plan(self, options: UpOptions, detach: bool) -> Plan | None:
        try:
            plan = make(self._session, options)
        except (errors.Placement, errors.Unavailable) as error:
            self._note_failure(options, error)
            if isinstance(error, errors.NotOffered) and not options.zones:
                # Nobody asked for this region, so it is not worth a line in the error.
                self._failures[options.region] = ()
            return None
        except (errors.BadInput, errors.SetupError) as error:
            if type(error) not in (errors.BadInput, errors.SetupError):
                raise
            # Such as a subnetwork, or a NAT, that only some regions have.
            self._note_failure(
                options, errors.NotOffered("", cause=error.summary, remedy=error.remedy)
            )
            return None
        if not plan.new:
            raise races.conflict(options.name)
        record, spec = plan.record, plan.record.spec("tpu") or self._spec
        price = units.dollars(spec.hourly * len(record.tpu_specs))
        note = f"Trying {options.region}, where it costs {price}/h."
        note = f"Waiting in {options.region}." if detach else note
        self._on_event(Event("cluster", note, "note"))
        for warning in set(plan.warnings) - set(self._first.warnings):
            self._on_event(Event("cluster", warning, "warning"))
        # The TPU may well fail here too, so create the controller only after it.
        if (controller := record.spec("vm")) and not detach:
            record = record.with_spec(replace(controller, follows=True))
        others = (ref for ref in plan.leftovers if ref.location != self._claim.location)
        return replace(plan, record=record, leftovers=tuple(others))

    def _note_failure(self, options: UpOptions, error: errors.TpuctlError) -> None:
        cause, now = " ".join(error.cause.split()), self._session.clock.time()
        places = options.zones or (options.region or "",)
        failure = replace(failures.create_failure("tpu", "", error, now), cause=cause)
        self._failures[options.region] = tuple(replace(failure, zone=place) for place in places)

    def _failure(self) -> errors.TpuctlError:
        failed = [failure for some in self._failures.values() for failure in some]
        error = failures.summary(f"a {self._spec.machine}", failed, self._spec)
        return quota.explained(self._session.cloud, error, self._spec)
