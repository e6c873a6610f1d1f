"""Finds clusters from the cloud alone: by their buckets' labels and their machines' metadata."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tpuctl import errors
from tpuctl.catalog.sizes import region_of
from tpuctl.cloud.models import BucketInfo, Machine
from tpuctl.cluster.adopt import hints
from tpuctl.cluster.listing import Kind, Lister
from tpuctl.config.names import default_name
from tpuctl.parallel import ahead, parallel_map
from tpuctl.private_files import write_privately
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord, NewerFormat, decode, encode
from tpuctl.protocol.bucket.store import Location, read_record
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.resources import bucket, checksums, labels
from tpuctl.resources.machines import cluster_id, config_of
from tpuctl.resources.validation import validate
from tpuctl.session import Session


@dataclass(frozen=True)
class ClusterRef:
    """A cluster, or what is left of one."""

    name: str
    owner: str
    location: Location
    record: ClusterRecord | None = None
    bucket: BucketInfo | None = None
    """Set when tpuctl made the bucket, and it is there."""
    machines: tuple[Machine, ...] = ()
    """Filled only by a thorough discovery. A slice may be there as several objects."""
    problem: errors.TpuctlError | None = None
    """Why the record could not be read."""

    @property
    def id(self) -> str | None:
        return self.record.id if self.record else next(map(cluster_id, self.machines), None)

    @property
    def live(self) -> bool:
        """It has, or may have, hardware."""
        record = self.record
        wanted = record is not None and (record.tombstone is None or bool(record.resources))
        return wanted or bool(self.machines) or self.problem is not None

    @property
    def owner_account(self) -> str:
        """The owner as people write it. A job can change the record's, so it must fit the label."""
        account = self.record.owner_account if self.record else ""
        return account if account and labels.as_value(account) == self.owner else self.owner

    def owner_warnings(self, session: Session) -> tuple[str, ...]:
        """A reason to ask for confirmation before changing it, if it is someone else's."""
        warning = f"Cluster {self.name} belongs to {self.owner_account}, not to you."
        return (warning,) if self.owner != session.owner else ()

    def require_record(self) -> ClusterRecord:
        if self.record is None:
            raise self.problem or errors.NoCluster(
                f"Cluster {self.name} has no record.",
                cause=f"{self.location.url(paths.CLUSTER)} is missing.",
                remedy=f"Run `tpuctl down -n {self.name}` to delete what is left of it.",
            )
        return self.record


@dataclass(frozen=True)
class Discovery:
    refs: tuple[ClusterRef, ...]
    gaps: dict[Kind, errors.TpuctlError] = field(default_factory=dict)
    """The listings that failed, so there may be more clusters."""
    unreachable: tuple[str, ...] = ()
    nodes: tuple[Machine, ...] = ()
    """Every TPU of the Cloud TPU API, whoever made it. Only a thorough discovery lists them."""
    namesake: hints.Hint | None = None
    """Set if the name that was looked for is that of a TPU that something else made."""

    def require_complete(self, *, every_zone: bool = False) -> None:
        for gap in self.gaps.values():
            raise gap
        if every_zone and self.unreachable:
            cause = f"Google did not respond for {', '.join(self.unreachable)}."
            raise errors.Unavailable("Could not check every zone.", cause=cause, remedy="")


def discover(
    session: Session, name: str | None = None, *, thorough: bool = True, deep: bool = False
) -> Discovery:
    """Only a `thorough` one lists machines, and so finds clusters in users' own buckets.

    A `deep` one, which takes a call for every zone, also lists what has no machine yet.
    """
    cloud, lister = session.cloud, Lister(session.cloud)
    refs = {r.location: ClusterRef(r.name, r.owner, r.location) for r in Cache(session).all()}
    # The records of the clusters that this computer knows are read while the buckets are listed.
    known = {at: ahead(partial(_read, session, at)) for at in refs if name in (None, refs[at].name)}
    # Each asks every zone, which takes Google a while.
    listings = (cloud.tpu.list, partial(cloud.compute.list, labels.CLUSTER)) if thorough else ()
    started = [ahead(listing) for listing in listings]
    for info in lister.buckets(bucket.NAME_PREFIX):
        if labels.CLUSTER in info.labels:
            named, owner = info.labels[labels.CLUSTER], info.labels.get(labels.OWNER, "")
            refs[Location(info.name)] = ClusterRef(named, owner, Location(info.name), bucket=info)
    nodes = lister.machines("tpu", started[0]) if thorough else []
    if thorough:
        machines = nodes + lister.machines("vm", started[1])
        if deep and not lister.failed:
            # A group's template is created first and deleted last.
            machines += lister.machines("template", cloud.groups.templates.list)
            machines += lister.queued_resources()
        for machine in machines:
            if found := ref_of(session, machine):
                ref = refs.get(found.location, found)
                refs[ref.location] = replace(ref, machines=(*ref.machines, machine))
    wanted = [ref for ref in refs.values() if name in (None, ref.name)]
    read = parallel_map(lambda ref: with_record(session, ref, known.get(ref.location)), wanted)
    # A zone that is closed to the project must not keep `down` from ever finishing.
    failed = (g for g in lister.failed if not (g.zone and isinstance(g.error, errors.NotOffered)))
    adopters = {
        r.bucket.labels.get(labels.ADOPTED[2], ""): r.name for r in refs.values() if r.bucket
    }
    return Discovery(
        tuple(sorted((ref for ref in read if ref.live or ref.record or ref.bucket), key=_order)),
        {gap.kind: gap.error for gap in failed},
        tuple(sorted({gap.zone for gap in lister.unreachable if gap.zone})),
        tuple(nodes),
        hints.for_name(name, nodes, adopters) if name else None,
    )


def find(session: Session, name: str | None) -> ClusterRef:
    """The named cluster, or else the user's only one."""
    for thorough in (False, True):
        discovered = discover(session, name, thorough=thorough)
        refs = choose(session, discovered.refs, name)
        if refs and (refs[0].live or thorough):
            return refs[0]
    if hint := discovered.namesake:
        raise errors.NoCluster(f"There is no cluster named {name}.", **hint._asdict())
    discovered.require_complete()
    others = sorted({ref.name for ref in discovered.refs if ref.live})
    project = session.cloud.project
    if name:
        remedy = f"`tpuctl ls` lists the clusters. `tpuctl up -n {name} --size SIZE` creates it."
    else:
        remedy = "Pick one with --name." if others else "Create one with `tpuctl up --size SIZE`."
    saved = session.logs_folder / (name or "")
    copies = sorted(session.history_folder.glob(f"*.{name or '*'}.*.sqlite"))
    names = (file.name.split(".")[1] for file in reversed(copies))
    if ran := next((each for each in names if (session.logs_folder / each).is_dir()), None):
        remedy += f" `tpuctl runs -n {ran}` lists the runs of a deleted cluster."
    elif saved.is_dir():
        remedy += f" Logs that `down` saved are in {saved}."
    raise errors.NoCluster(
        f"There is no cluster named {name}." if name else "You have no cluster.",
        cause=f"Other users have clusters in project {project}: {', '.join(others)}."
        if others
        else f"None was found in project {project}.",
        remedy=remedy,
    )


def choose(session: Session, refs: Sequence[ClusterRef], name: str | None) -> list[ClusterRef]:
    """The clusters of one name, the live one first. A name has several if it has changed region."""
    if name is None:
        own = [ref for ref in refs if ref.owner == session.owner]
        live = [ref for ref in own if ref.live]
        # One that a limit ended keeps its last resources, as nothing was left to update it.
        running = [s for s in live if s.machines or not (s.record and s.record.tombstone)]
        names = sorted({ref.name for ref in running or live or own})
        if len(names) > 1:
            raise errors.BadInput(
                "You have more than one cluster.",
                cause=f"Your clusters are: {', '.join(names)}.",
                remedy=f"Pick one, as in --name {names[0]}.",
            )
        return [ref for ref in own if ref.name in names]
    return [ref for ref in refs if ref.name == name]


def name_to_extend(session: Session) -> str:
    """The cluster that `create-vm` and `create-tpu` add to when no name is given."""
    refs = [ref for ref in discover(session).refs if ref.record and not ref.record.tombstone]
    default = [ref for ref in refs if ref.name == default_name()]
    if any(ref.owner == session.owner for ref in default):
        return default_name()
    if own := choose(session, refs, None):
        return own[0].name
    if default:
        raise name_taken(default[0])
    return default_name()


def name_taken(ref: ClusterRef) -> errors.BadInput:
    share = f" To use that cluster, add --name {ref.name}." * bool(
        ref.live and ref.record and not ref.record.parked
    )
    return errors.BadInput(
        f"The cluster name {ref.name} is taken.",
        cause=f"{ref.location.url()} belongs to {ref.owner_account}, who used that name.",
        remedy=f"Pick another --name.{share}",
    )


def with_record(
    session: Session, ref: ClusterRef, pending: Callable[[], ClusterRecord | None] | None = None
) -> ClusterRef:
    try:
        record = pending() if pending else _read(session, ref.location)
    except BadRecord as error:
        return replace(ref, record=None, problem=unreadable(error))
    except errors.TpuctlError as error:
        return replace(ref, record=None, problem=error)
    return replace(ref, record=record, owner=_owner(ref, record), problem=None)


def _read(session: Session, location: Location) -> ClusterRecord | None:
    if record := read_record(session.store(location), ClusterRecord, paths.CLUSTER):
        validate(record, location)
    return record


def _owner(ref: ClusterRef, record: ClusterRecord | None) -> str:
    """The record counts only with its checksum, or a job could pose as another user's cluster."""
    if record is None:
        return ref.owner
    if ref.bucket and checksums.of_cluster(record, ref.location).keys() - ref.bucket.labels:
        return ref.bucket.labels.get(labels.OWNER, record.owner)
    return record.owner


def unreadable(error: BadRecord) -> errors.UnreadableRecord:
    newer = isinstance(error, NewerFormat)
    return (errors.NewerRecord if newer else errors.UnreadableRecord)(
        "A newer tpuctl wrote this cluster's records."
        if newer
        else "Could not read one of the cluster's records.",
        cause=str(error),
        remedy="Upgrade tpuctl." if newer else "`tpuctl down` can still delete its machines.",
    )


def require_current(record: ClusterRecord, action: str = "add machines or runs to it") -> None:
    """Before something that the agents of an earlier version could not work with."""
    if record.outdated and not record.tombstone:
        raise errors.BadInput(
            f"Cluster {record.name} was created by an earlier version of tpuctl.",
            cause=f"Its machines still run that version, so you cannot {action}.",
            remedy=f"Run `tpuctl down -n {record.name}`, which keeps the bucket if it has your "
            "files, and then `tpuctl up` again.",
        )


def ref_of(session: Session, machine: Machine) -> ClusterRef | None:
    """The cluster that a machine belongs to, without its record. None if it is not tpuctl's."""
    config = config_of(machine)
    name = config.cluster if config else machine.labels.get(labels.CLUSTER)
    if name is None or cluster_id(machine) is None:
        return None
    default = bucket.own_location(session.cloud.project, name, region_of(machine.zone))
    owner = machine.labels.get(labels.OWNER, "")
    return ClusterRef(name, owner, config.location if config else default)


def _order(ref: ClusterRef) -> tuple[str, bool, float]:
    return ref.name, not ref.live, -(ref.record.created_at if ref.record else 0.0)


@dataclass(frozen=True)
class Remembered:
    name: str
    owner: str
    location: Location


@dataclass(frozen=True)
class Cache:
    """The clusters that this computer has used, so that those in users' buckets are found."""

    session: Session

    def all(self) -> list[Remembered]:
        found = []
        with contextlib.suppress(OSError):
            for file in sorted(self._folder.glob("*.json")):
                with contextlib.suppress(OSError, BadRecord):
                    found.append(decode(Remembered, file.read_bytes(), str(file)))
        return found

    def remember(self, name: str, owner: str, location: Location) -> None:
        with contextlib.suppress(OSError):
            write_privately(self._file(location), encode(Remembered(name, owner, location)))

    def forget(self, location: Location) -> None:
        with contextlib.suppress(OSError):
            self._file(location).unlink()

    @property
    def _folder(self) -> Path:
        return self.session.settings.home / "clusters" / self.session.cloud.project

    def _file(self, location: Location) -> Path:
        return self._folder / f"{hashlib.sha256(location.url().encode()).hexdigest()[:16]}.json"
