"""Turns the inventory into what `gc` shows: each resource with its price and its verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import get_args

from tpuctl import errors, units
from tpuctl.cloud.values import BucketInfo, Disk, Group, Machine, QueuedResource
from tpuctl.cluster import prices
from tpuctl.cluster.catalogue import region_of, size_named
from tpuctl.cluster.inventory import Inventory, Kind
from tpuctl.cluster.orphans import (
    FOREIGN,
    Ruling,
    Verdict,
    judge_bucket,
    judge_disk,
    judge_machine,
)
from tpuctl.cluster.session import Session
from tpuctl.cluster.teardown import Item
from tpuctl.parallel import side_by_side
from tpuctl.protocol.cluster import Part
from tpuctl.resources import labels

_IDLE_NODE = ("PREEMPTED", "TERMINATED", "STOPPED")
_IDLE_VM = ("TERMINATED", "STOPPED", "SUSPENDED")
_UNFILLED = ("CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING")


@dataclass(frozen=True)
class Finding:
    kind: Kind
    name: str
    zone: str
    """Or the region, for what is regional."""
    type: str
    state: str
    created_at: float | None
    age: float | None
    """In seconds."""
    owner: str | None
    cluster: str | None
    price: float | None
    """None if it is not known. `price_note` then says why, as it does for a zero."""
    price_per: str
    """"hour" or "month"."""
    price_note: str
    verdict: Verdict
    reason: str
    _ruling: Ruling = field(repr=False, compare=False)

    @property
    def item(self) -> Item:
        return Item(self.kind, self.name, self.zone)

    @property
    def ruling(self) -> Ruling:
        return self._ruling


def findings(session: Session, inventory: Inventory) -> list[Finding]:
    """What needs attention comes first."""
    found = side_by_side(lambda pair: _machine(session, *pair), inventory.machines)
    staying = [f for f in found if f.verdict != "orphaned"]

    def of_bucket(info: BucketInfo) -> Finding:
        users = users_of(info.name, staying)
        seen = inventory.has_every_machine
        return _bucket(session, info, judge_bucket(session, info, users, every_machine_seen=seen))

    found += (_queued(session, request) for request in inventory.queued)
    found += (_group(session, group) for group in inventory.groups)
    found += side_by_side(lambda disk: _disk(session, disk), inventory.disks)
    found += side_by_side(of_bucket, inventory.buckets)
    verdicts, kinds = get_args(Verdict), get_args(Kind)
    return sorted(found, key=lambda f: (verdicts.index(f.verdict), kinds.index(f.kind), f.name))


def users_of(bucket: str, machines: list[Finding]) -> list[str]:
    return [m.name for m in machines if m.ruling.site and m.ruling.site.location.bucket == bucket]


def _machine(session: Session, part: Part, machine: Machine) -> Finding:
    price: tuple[float | None, str]
    if part == "tpu" and machine.state in _IDLE_NODE:
        price = 0.0, "not running, but it may hold quota"
    elif part == "vm" and machine.state in _IDLE_VM:
        price = 0.0, "not running, but its disks bill"
    elif known := (_tpu_price if part == "tpu" else prices.vm_price)(
        machine.type, region_of(machine.zone), spot=machine.spot
    ):
        price = known.hourly, known.note
    else:
        price = None, f"tpuctl has none for {machine.type or 'this shape'}"
    ruling = judge_machine(session, part, machine)
    return _finding(
        session, part, machine, machine.type, machine.state, price, ruling, machine.labels
    )


def _queued(session: Session, request: QueuedResource) -> Finding:
    note = "holds quota; any node of it is listed apart"
    if request.state in _UNFILLED:
        each = [_tpu_price(t, region_of(request.zone), spot=request.spot) for t in request.types]
        total = sum(price.hourly for price in each if price)
        note = "holds quota, and will bill once it is filled"
        if each and all(each):
            note += f": about {units.dollars(total)}/h"
    what = " ".join(dict.fromkeys(request.types))
    return _finding(session, "queued", request, what, request.state, (0.0, note), FOREIGN, {})


def _group(session: Session, group: Group) -> Finding:
    what, state = units.count(group.size, "VM"), "STABLE" if group.stable else "CHANGING"
    price = 0.0, "its VMs bill, and are listed apart"
    return _finding(session, "group", group, what, state, price, FOREIGN, {})


def _disk(session: Session, disk: Disk) -> Finding:
    monthly = prices.disk_monthly(disk.type, disk.gigabytes, regional=disk.regional)
    note = f"tpuctl has none for {disk.type}" if monthly is None else "an estimate"
    state = ("ATTACHED" if disk.users else "UNATTACHED") if disk.state == "READY" else disk.state
    what, ruling = f"{disk.gigabytes} GB {disk.type}", judge_disk(session, disk)
    return _finding(session, "disk", disk, what, state, (monthly, note), ruling, disk.labels)


def _bucket(session: Session, info: BucketInfo, ruling: Ruling) -> Finding:
    if ruling.size is None:
        price = None, "its objects were not listed"
        return _finding(session, "bucket", info, "", "", price, ruling, info.labels)
    cost = prices.storage_monthly(ruling.size), "" if ruling.size else "it is empty"
    return _finding(session, "bucket", info, units.size(ruling.size), "", cost, ruling, info.labels)


def _tpu_price(size: str, region: str, *, spot: bool) -> prices.Price | None:
    try:
        return prices.tpu_price(size_named(size), region, spot=spot)
    except errors.BadInput:
        return None


def _finding(
    session: Session,
    kind: Kind,
    resource: Machine | QueuedResource | Group | Disk | BucketInfo,
    what: str,
    state: str,
    price: tuple[float | None, str],
    ruling: Ruling,
    marks: Mapping[str, str],
) -> Finding:
    # A copy of one of our machines carries its labels, and they say nothing about the copy.
    marks, site = {} if ruling.verdict == "foreign" else marks, ruling.site
    return Finding(
        kind=kind,
        name=resource.name,
        zone=resource.location if isinstance(resource, BucketInfo) else resource.zone,
        type=what,
        state=state,
        created_at=resource.created_at or None,
        age=max(0.0, session.clock.time() - resource.created_at) if resource.created_at else None,
        owner=(site.owner if site and kind == "bucket" else marks.get(labels.OWNER)) or None,
        cluster=site.name if site else marks.get(labels.CLUSTER),
        price=price[0],
        price_per="month" if kind in ("disk", "bucket") else "hour",
        price_note=price[1],
        verdict=ruling.verdict,
        reason=ruling.reason,
        _ruling=ruling,
    )
