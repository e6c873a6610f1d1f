"""Checksums of what a person asked for, as labels of the cluster's bucket.

Hosts may write every object of the bucket, but not its labels. Each part of the record has a label
of its own, so two commands that add different parts cannot undo each other.
"""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import MachineSpec, slice_id_of

Labels = dict[str, str]

_KEY = "tpuctl-checksum-"
_COUNT = "slices"
_UNCHECKED = ("hourly", "price_note", "rates", "boot_timeout", "wait", "detached", "follows")
"""The fields of a spec that say nothing of what is made, or that change as it is waited for."""


def of_record(record: ClusterRecord, location: Location, *, any_count: bool = False) -> Labels:
    """The cluster itself, each of its machines and, unless `any_count`, its number of slices."""
    found, first = of_cluster(record, location), record.spec("tpu")
    ids = [spec.slice_id for spec in record.tpu_specs]
    # A bucket has room for 64 labels, so one covers a whole pool, if it is as `up` makes it.
    pool = [slice_id_of(index) for index in range(len(ids))]
    for spec in record.specs:
        if spec.role == "tpu" and first and ids == pool and _asked(spec) == _asked(first):
            spec = first
        count = len(ids) if spec.role == "tpu" and not any_count else 1
        found |= of_spec(record, location, spec, count)
    return found


def of_cluster(record: ClusterRecord, location: Location) -> Labels:
    return _label(record, location, "cluster", None)


def of_spec(record: ClusterRecord, location: Location, spec: MachineSpec, count: int = 1) -> Labels:
    asked = _asked(spec) | {"slice_id": spec.slice_id}
    counted = _label(record, location, _COUNT, [asked, count]) if count > 1 else {}
    return _label(record, location, spec.slice_id, asked) | counted


def of_notify(record: ClusterRecord, location: Location) -> Labels:
    return _label(record, location, "notify", record.notify) if record.notify else {}


def at(labels: Mapping[str, str], location: Location, cluster_id: str = "") -> Labels:
    """Those of one place in the bucket, or of one cluster there."""
    start = (
        f"{_location_key(location)}-{cluster_id}-" if cluster_id else f"{_location_key(location)}-"
    )
    return {k: v for k, v in labels.items() if k.startswith(_KEY) and v.startswith(start)}


def superseded(labels: Mapping[str, str], location: Location, current: Labels, id_: str) -> Labels:
    """Those of earlier clusters, and of parts that `current` has replaced."""
    ours, parts = at(labels, location, id_), set(current.values())
    # A single slice has no label for its count, and replaces a pool's all the same.
    parts |= {part.removesuffix("tpu") + _COUNT for part in parts if part.endswith("-tpu")}
    return {
        key: value
        for key, value in at(labels, location).items()
        if key not in current and (key not in ours or value in parts)
    }


def _asked(spec: MachineSpec) -> dict[str, Any]:
    return {k: v for k, v in _fields(spec).items() if k not in (*_UNCHECKED, "slice_id")}


def _label(record: ClusterRecord, location: Location, part: str, content: object) -> Labels:
    cluster = (record.name, record.id, record.project, record.region, record.owner)
    whole = (location.url(), cluster, record.service_account, _fields(record.settings))
    text = json.dumps([whole, part, content], sort_keys=True)
    return {_KEY + _digest(text)[:40]: f"{_location_key(location)}-{record.id}-{part}"}


def _fields(value: Any) -> dict[str, Any]:
    """Without those at their defaults, so that a later version's new field changes no checksum."""
    defaults = {field.name: field.default for field in dataclasses.fields(value)}
    return {k: v for k, v in dataclasses.asdict(value).items() if v != defaults[k] and v != {}}


def _location_key(location: Location) -> str:
    return _digest(location.url())[:12]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
