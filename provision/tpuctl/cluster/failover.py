"""`up` across regions. A cluster is in one, so each gets a launch of its own, and a clean-up."""

from collections.abc import Iterator
from dataclasses import replace

from tpuctl import errors, units
from tpuctl.cluster import plan, quota, refusals, tries
from tpuctl.cluster.catalogue import region_of
from tpuctl.cluster.launch import Launch
from tpuctl.cluster.options import UpOptions
from tpuctl.cluster.plan import Blueprint
from tpuctl.cluster.session import Session
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.cluster import ClusterRecord, Refusal, Wish
from tpuctl.protocol.store import Location

Arrival = tuple[ClusterRecord, Location]


def bring_up(
    session: Session, options: UpOptions, blueprint: Blueprint, on_event: OnEvent
) -> Arrival:
    wish = blueprint.record.wish("tpu")
    if wish and blueprint.elsewhere:
        return _Tour(session, options, blueprint, wish, on_event).run()
    return Launch(session, blueprint, on_event).run(), blueprint.location


class _Tour:
    def __init__(
        self, session: Session, options: UpOptions, first: Blueprint, wish: Wish, on_event: OnEvent
    ) -> None:
        self._session, self._first, self._wish, self._on_event = session, first, wish, on_event
        home = replace(options, zones=wish.zones, region=first.record.region, exact_zone=True)
        self._stops = [home, *first.elsewhere]
        self._deadline = session.clock.time() + first.wait
        self._refused: dict[str | None, tuple[Refusal, ...]] = {}
        """By region, from its latest round."""

    def run(self) -> Arrival:
        clock, first = self._session.clock, self._first
        while True:
            for blueprint in self._round():
                if arrival := self._attempt(blueprint):
                    return arrival
            # Only what time can mend is tried again.
            self._stops = [
                s for s in self._stops if any(map(tries.passes, self._refused[s.region]))
            ]
            if not self._stops or clock.time() >= self._deadline:
                raise self._failure()
            if first.detach:
                return self._settle(self._stops[0])
            until = units.clock_time(self._deadline)
            self._on_event(Event("tpu", f"pausing, then trying every region again until {until}"))
            clock.sleep(min(tries.ROUND_SECONDS, self._deadline - clock.time()))

    def _round(self) -> Iterator[Blueprint]:
        first = self._first
        for index, stop in enumerate(self._stops):
            blueprint = self._draw(stop) if self._refused else first
            if blueprint is None:
                continue
            if not self._wish.queue:
                yield replace(blueprint, wait=0.0, detach=False)
            elif first.detach:
                yield replace(blueprint, wait=self._left)
            else:
                # Regions that may not even have the size get no share until their turn comes.
                rivals = 1 + sum(bool(later.zones) for later in self._stops[index + 1 :])
                yield replace(blueprint, wait=self._left / rivals)
                if self._left <= 1 and not any(later.zones for later in self._stops[index + 1 :]):
                    self._stops = self._stops[: index + 1]
                    return

    @property
    def _left(self) -> float:
        return max(1.0, self._deadline - self._session.clock.time())

    def _draw(self, stop: UpOptions) -> Blueprint | None:
        try:
            blueprint = plan.draw(self._session, stop)
        except errors.Placement as error:
            unasked = isinstance(error, errors.NotOffered) and not stop.zones
            self._refused[stop.region] = () if unasked else self._as_refusals(stop, error)
            return None
        except (errors.BadInput, errors.SetupError) as error:
            # Such as a subnetwork, or a NAT, that only some regions have.
            if type(error) not in (errors.BadInput, errors.SetupError):
                raise
            lacking = errors.NotOffered(
                "", cause=f"{error.problem} {error.cause}", remedy=error.remedy
            )
            self._refused[stop.region] = self._as_refusals(stop, lacking)
            return None
        # The slice has been refused before, so the controller is made only once there is one.
        record, controller = blueprint.record, blueprint.record.wish("vm")
        if controller and blueprint.new and not (self._first.detach and self._wish.queue):
            record = record.with_wish(replace(controller, follows=True))
        return replace(blueprint, record=record)

    def _attempt(self, blueprint: Blueprint) -> Arrival | None:
        region, wish = blueprint.record.region, blueprint.record.wish("tpu") or self._wish
        if blueprint.blocked:
            stop = replace(self._stops[0], zones=wish.zones)
            self._refused[region] = self._as_refusals(stop, blueprint.blocked)
            return None
        if self._refused:
            price = units.dollars(wish.hourly)
            self._on_event(Event("cluster", f"Trying {region}, where it is {price}/h.", "note"))
            for warning in set(blueprint.warnings) - set(self._first.warnings):
                self._on_event(Event("cluster", warning, "warning"))
        try:
            return Launch(self._session, blueprint, self._on_event).run(), blueprint.location
        except (errors.Placement, errors.Unavailable) as error:
            if not isinstance(error.result, refusals.Refused):
                raise
            self._refused[region] = error.result.refusals
            if isinstance(error, errors.GlobalQuotaExceeded):
                raise self._failure() from error
            return None

    def _settle(self, stop: UpOptions) -> Arrival:
        blueprint = replace(plan.draw(self._session, stop), wait=self._left)
        self._on_event(Event("cluster", f"The controller will wait in {stop.region}.", "note"))
        return Launch(self._session, blueprint, self._on_event).run(), blueprint.location

    def _as_refusals(self, stop: UpOptions, error: errors.TpuctlError) -> tuple[Refusal, ...]:
        cause, now = " ".join(error.cause.split()), self._session.clock.time()
        places = stop.zones or (stop.region or region_of(self._wish.zones[0]),)
        return tuple(
            Refusal("tpu", z, type(error).__name__, cause, error.remedy, now) for z in places
        )

    def _failure(self) -> errors.TpuctlError:
        refused = [refusal for some in self._refused.values() for refusal in some]
        error = refusals.summary(f"a {self._wish.machine}", refused)
        return quota.explained(self._session, error, self._wish)
