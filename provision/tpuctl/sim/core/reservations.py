"""Reserved capacity, which both the TPU and Compute APIs can use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reservation:
    zone: str
    name: str
    size: str
    """A TPU size, such as `v6e-16`."""
    count: int
    """How many slices of that size it has room for."""
    calendar: bool = False
    """Booked in calendar mode, so it serves only requests that are bound to it."""


class Reservations:
    def __init__(self) -> None:
        self._all: dict[tuple[str, str], Reservation] = {}
        self._held: dict[str, Reservation] = {}

    def add(self, zone: str, name: str, size: str, count: int, *, calendar: bool = False) -> None:
        if (zone, name) in self._all:
            raise ValueError(f"{zone} already has a reservation named {name}.")
        if count < 1:
            raise ValueError("A reservation holds at least one slice.")
        self._all[zone, name] = Reservation(zone, name, size, count, calendar)

    def find(self, zone: str, name: str) -> Reservation | None:
        return self._all.get((zone, name))

    def hold(self, holder: str, zone: str, size: str, name: str | None = None) -> bool:
        """Claim one slice, from the named reservation or else any. False if none has room."""
        used = [held for other, held in self._held.items() if other != holder]
        for reservation in self._all.values():
            fits = (reservation.zone, reservation.size) == (zone, size)
            named = name == reservation.name or (name is None and not reservation.calendar)
            if fits and named and used.count(reservation) < reservation.count:
                self._held[holder] = reservation
                return True
        return False

    def release(self, holder: str) -> None:
        self._held.pop(holder, None)
