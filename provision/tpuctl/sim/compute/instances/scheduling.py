"""Validates an instance's provisioning model, reservation and time limit.

Guesses: the range and default of `requestValidForDuration`, and that flex-start and reservations
require the termination action `DELETE`, which Google's samples set.
"""

from dataclasses import dataclass

from tpuctl.sim.compute.machine_types import MachineType
from tpuctl.sim.core.call import Json, last_segment, parse_timestamp
from tpuctl.sim.core.errors import ApiError, invalid_field

_DAY = 24 * 3600
_RUN_SECONDS = (30, 120 * _DAY)
_FLEX_RUN_SECONDS = (600, 7 * _DAY)
_FLEX_WAIT_SECONDS = (90, 2 * 3600)
_RESERVATION_KEY = "compute.googleapis.com/reservation-name"


@dataclass(frozen=True)
class Scheduling:
    body: Json
    """The request's `scheduling`, with Google's defaults filled in."""
    reservation: str | None
    run_seconds: float | None
    ends_at: float | None

    @property
    def spot(self) -> bool:
        return bool(self.body["provisioningModel"] == "SPOT" or self.body["preemptible"])

    @property
    def flex(self) -> bool:
        return bool(self.body["provisioningModel"] == "FLEX_START")

    @property
    def limited(self) -> bool:
        return self.run_seconds is not None or self.ends_at is not None

    @property
    def deletes(self) -> bool:
        """Whether a preemption or a time limit deletes the VM, rather than stopping it."""
        return self.body.get("instanceTerminationAction") == "DELETE"

    def deadline(self, started: float) -> float | None:
        if self.body["preemptible"] and self.body["provisioningModel"] != "SPOT":
            return started + _DAY
        return self.ends_at if self.run_seconds is None else started + self.run_seconds


def validate_scheduling(fields: Json, machine: MachineType, root: str, now: float) -> Scheduling:
    """`fields` are an instance's, or a template's properties; `root` is their path in errors."""
    requested = {
        key: value
        for key, value in fields.get("scheduling", {}).items()
        if value != "INSTANCE_TERMINATION_ACTION_UNSPECIFIED"
    }
    spot = requested.get("preemptible", False) or requested.get("provisioningModel") == "SPOT"
    default = {
        "provisioningModel": "STANDARD",
        "onHostMaintenance": "TERMINATE" if spot else "MIGRATE",
        "automaticRestart": not spot,
        "preemptible": spot,
    }
    end = requested.get("terminationTime")
    scheduling = Scheduling(
        body=default | requested,
        reservation=_reservation(fields.get("reservationAffinity", {}), root),
        run_seconds=_seconds(requested["maxRunDuration"])
        if "maxRunDuration" in requested
        else None,
        ends_at=None if end is None else _termination_time(end, root),
    )
    if problem := _model_problem(scheduling, machine) or _limit_problem(scheduling, now):
        field, why = problem
        raise invalid_field(f"{root}.scheduling.{field}", scheduling.body.get(field, ""), why)
    return scheduling


def capacity_wait_seconds(params: Json, scheduling: Scheduling) -> float:
    """How long a flex-start instance waits for capacity."""
    minimum, maximum = _FLEX_WAIT_SECONDS
    seconds = _seconds(params.get("requestValidForDuration", {}))
    field = "resource.params.requestValidForDuration"
    if seconds and not scheduling.flex:
        raise invalid_field(field, seconds, "Only a FLEX_START instance can wait for capacity.")
    if seconds and not minimum <= seconds <= maximum:
        raise invalid_field(
            field, seconds, f"Must be 0, or between {minimum} and {maximum} seconds."
        )
    return seconds or minimum


def _model_problem(scheduling: Scheduling, machine: MachineType) -> tuple[str, str] | None:
    body, model = scheduling.body, scheduling.body["provisioningModel"]
    special = model in ("FLEX_START", "RESERVATION_BOUND")
    if scheduling.spot and body["automaticRestart"]:
        return "automaticRestart", "Preemptible instances cannot be restarted automatically."
    if (scheduling.spot or machine.tpu) and body["onHostMaintenance"] != "TERMINATE":
        return "onHostMaintenance", "This instance cannot be migrated live, and needs TERMINATE."
    if special and (body["preemptible"] or not machine.tpu):
        return "provisioningModel", "It needs an accelerator, and is never preemptible."
    if special and not scheduling.deletes:
        return "instanceTerminationAction", f"{model} needs the termination action DELETE."
    if model == "RESERVATION_BOUND" and not scheduling.reservation:
        return "provisioningModel", "It needs a SPECIFIC_RESERVATION in reservationAffinity."
    if scheduling.reservation and (scheduling.spot or scheduling.flex):
        return "provisioningModel", "Spot and flex-start instances cannot consume a reservation."
    return None


def _limit_problem(scheduling: Scheduling, now: float) -> tuple[str, str] | None:
    body, seconds = scheduling.body, scheduling.run_seconds
    standard = body["provisioningModel"] == "STANDARD"
    if scheduling.flex and seconds is None:
        return "maxRunDuration", "FLEX_START needs a maxRunDuration."
    if not scheduling.limited:
        if standard and "instanceTerminationAction" in body:
            return "instanceTerminationAction", "It is only for Spot VMs and time limits."
        return None
    if seconds is not None and scheduling.ends_at is not None:
        return "terminationTime", "Only one of maxRunDuration and terminationTime can be set."
    if standard and body["preemptible"]:
        return "preemptible", "A preemptible instance cannot have a time limit; use SPOT."
    if "instanceTerminationAction" not in body:
        return "instanceTerminationAction", "A time limit needs a termination action."
    minimum, maximum = _FLEX_RUN_SECONDS if scheduling.flex else _RUN_SECONDS
    field = "maxRunDuration"
    if scheduling.ends_at is not None:
        field, seconds = "terminationTime", scheduling.ends_at - now
    if not minimum <= (seconds or 0) <= maximum:
        return field, f"The instance must run for between {minimum} and {maximum} seconds."
    return None


def _reservation(affinity: Json, root: str) -> str | None:
    key, values = affinity.get("key"), affinity.get("values", [])
    if affinity.get("consumeReservationType") != "SPECIFIC_RESERVATION":
        if key or values:
            raise _bad_affinity(root, "Only SPECIFIC_RESERVATION takes a key and values.")
        return None
    if key != _RESERVATION_KEY or len(values) != 1:
        raise _bad_affinity(root, f"It needs the key '{_RESERVATION_KEY}' and one value.")
    return last_segment(values[0])


def _bad_affinity(root: str, why: str) -> ApiError:
    return invalid_field(f"{root}.reservationAffinity", "", why)


def _seconds(duration: Json) -> float:
    return float(int(duration.get("seconds", 0)) + duration.get("nanos", 0) / 1e9)


def _termination_time(text: str, root: str) -> float:
    try:
        return parse_timestamp(text)
    except ValueError:
        field = f"{root}.scheduling.terminationTime"
        raise invalid_field(field, text, "Must be in RFC 3339.") from None
