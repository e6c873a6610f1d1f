"""Validates a request for a queued resource: its tier, queueing policy and run duration.

Guesses: flex-start uses the spot quota, and a tier set only on the node, or a missing or stray run
duration, is rejected.
"""

import math
import re
from dataclasses import dataclass, replace

from tpuctl.sim.core.call import Call, Json, parse_duration, parse_timestamp
from tpuctl.sim.core.capacity import Demand
from tpuctl.sim.core.errors import bad_request, not_simulated
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.operations import Failure
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.tpu.catalog import FLEX_START_ZONES
from tpuctl.sim.tpu.nodes.spec import NodeSpec, validate_node

_ID = re.compile(r"[A-Za-z0-9_.~+%-]+")
_RESERVATION = re.compile(r"(\w+/[^/]+)/locations/([^/]+)/reservations/([^/]+)")
_THIS_PROJECT = (f"projects/{PROJECT}", f"projects/{PROJECT_NUMBER}")
_MAX_RUN_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class QueuedSpec:
    node: NodeSpec
    flex_start: bool
    valid_after: float
    valid_until: float
    runs_for: float
    runs_until: float
    """These times and durations are infinite where no limit was asked for."""

    @property
    def cores(self) -> Demand:
        spot = self.flex_start or self.node.scheduled("spot", "preemptible")
        return self.node.size.demand(self.node.zone, spot=spot)

    def unsupported(self) -> Failure | None:
        size, zone = self.node.size, self.node.zone
        if not self.flex_start or zone in FLEX_START_ZONES.get(size.family.type, ()):
            return None
        return Failure(
            3,
            "FLEX_START provisioning model is not supported for accelerator type "
            f'"{size.name}" in location "{zone}"',
        )


def validate_queued(fleet: Fleet, call: Call) -> QueuedSpec:
    body, now = call.body, fleet.cloud.now
    name = call.query.get("queuedResourceId")
    if not name:
        raise not_simulated("generated names for queued resources")
    if not _ID.fullmatch(name):
        raise bad_request(f'The queued resource ID "{name}" must match "^{_ID.pattern}$".')
    wanted = _node_spec(call)
    node = validate_node(fleet, call, wanted.get("nodeId", ""), wanted["node"])
    tier = _tier(body)
    scheduling = {} if tier in ("on demand", "flex-start") else {tier: True}
    if node.body["schedulingConfig"] not in ({}, scheduling):
        raise bad_request("The tier is set on the queued resource, not in its node.")
    filled = node.body | {"schedulingConfig": scheduling, "queuedResource": call.resource}
    node = replace(node, body=filled, reservation=_reservation(body, call.zone))
    booked = fleet.cloud.reservations.find(call.zone, node.reservation or "")
    if booked and booked.calendar and body.get("provisioningModel") != "RESERVATION_BOUND":
        raise bad_request("A reservation in calendar mode needs the model RESERVATION_BOUND.")
    after, until = _window(body.get("queueingPolicy", {}), now)
    runs_for, runs_until = _run(body, tier == "flex-start", now)
    return QueuedSpec(
        node, tier == "flex-start", after, min(until, runs_until), runs_for, runs_until
    )


def _node_spec(call: Call) -> Json:
    specs: list[Json] = call.body.get("tpu", {}).get("nodeSpec", [])
    if len(specs) > 1 or any({"multisliceParams", "multiNodeParams"} & s.keys() for s in specs):
        raise not_simulated("queued resources of several slices")
    if not specs or "node" not in specs[0]:
        raise bad_request("A queued resource needs a node in tpu.node_spec.")
    parent = specs[0].get("parent", "")
    if parent not in (f"{project}/locations/{call.zone}" for project in _THIS_PROJECT):
        raise bad_request(f'The node\'s parent "{parent}" is not that of its queued resource.')
    return specs[0]


def _tier(body: Json) -> str:
    """The flag that the node's `schedulingConfig` gets, or the name of a tier that has none."""
    # gcloud sends STANDARD beside every tier, so that model decides nothing.
    model, guaranteed = body.get("provisioningModel"), body.get("guaranteed")
    reserved = body.get("reservationName") or (guaranteed or {}).get("reserved")
    requested = {
        "spot": "spot" in body or model == "SPOT",
        "preemptible": "bestEffort" in body,
        "flex-start": model == "FLEX_START",
        "reserved": reserved or model == "RESERVATION_BOUND",
    }
    requested["on demand"] = guaranteed is not None and not requested["reserved"]
    tiers = [tier for tier, wanted in requested.items() if wanted]
    if len(tiers) > 1:
        raise bad_request(f"A queued resource cannot be both {tiers[0]} and {tiers[1]}.")
    if model == "RESERVATION_BOUND" and not reserved:
        raise bad_request("The provisioning model RESERVATION_BOUND needs a reservation.")
    return tiers[0] if tiers else "on demand"


def _reservation(body: Json, zone: str) -> str | None:
    name = body.get("reservationName")
    if not name:
        return None
    parts = _RESERVATION.fullmatch(name)
    if parts is None or parts[2] != zone:
        shape = f"projects/{{project}}/locations/{zone}/reservations/{{reservation}}"
        raise bad_request(f'The reservation name "{name}" must have the form "{shape}".')
    if parts[1] not in _THIS_PROJECT:
        raise not_simulated("reservations shared by other projects")
    return None if parts[3] == "-" else parts[3]


def _window(policy: Json, now: float) -> tuple[float, float]:
    if len(policy) > 1:
        raise bad_request(f"At most one of {', '.join(sorted(policy))} can be set.")
    interval = policy.get("validInterval", {})
    after, until = now, math.inf
    if "validAfterDuration" in policy:
        after = now + parse_duration(policy["validAfterDuration"])
    if "validUntilDuration" in policy:
        until = now + parse_duration(policy["validUntilDuration"])
    if (start := policy.get("validAfterTime", interval.get("startTime"))) is not None:
        after = max(now, parse_timestamp(start))
    if (end := policy.get("validUntilTime", interval.get("endTime"))) is not None:
        until = parse_timestamp(end)
    if until <= after:
        raise bad_request("The queueing policy leaves no time in which to fill the request.")
    return after, until


def _run(body: Json, flex_start: bool, now: float) -> tuple[float, float]:
    limit = body.get("runDuration", {})
    if not flex_start:
        if limit:
            raise bad_request("run_duration needs the provisioning model FLEX_START.")
        return math.inf, math.inf
    if len(limit) != 1:
        raise bad_request("FLEX_START needs one of max_run_duration and termination_time.")
    runs_for = parse_duration(limit["maxRunDuration"]) if "maxRunDuration" in limit else math.inf
    runs_until = (
        parse_timestamp(limit["terminationTime"]) if "terminationTime" in limit else math.inf
    )
    if not 0 < min(runs_for, runs_until - now) <= _MAX_RUN_SECONDS:
        raise bad_request("The run duration must be more than zero and at most 7 days.")
    return runs_for, runs_until
