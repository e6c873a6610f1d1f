"""The part of `down` that gives an adopted TPU back: the agent, the SSH keys and the role go."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace

from tpuctl import errors
from tpuctl.catalog import prices
from tpuctl.catalog.sizes import region_of, size_named
from tpuctl.cloud.models import Machine
from tpuctl.cloud.ssh.metadata_keys import keys_in, without_keys
from tpuctl.cluster import lookup
from tpuctl.cluster.adopt import claims
from tpuctl.cluster.adopt.claims import Claim
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.events import Event, OnEvent, ignore
from tpuctl.protocol.adoption import GRANT_NOTE, AdoptedTpu, adopted_by
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.formatting import workers
from tpuctl.protocol.machine_spec import ExternalTpu
from tpuctl.resources import bucket, labels
from tpuctl.session import Session

_GONE = ("PREEMPTED", "TERMINATED", "DELETING")
"""Such a node has no disks, and does not bill."""
_BUSY_SECONDS = 180.0
_RETRY_SECONDS = 2.0


def tpu_of(session: Session, ref: ClusterRef) -> AdoptedTpu | None:
    """The TPU that the cluster has adopted, or had until `down`, if that still exists."""
    claim, record = claims.in_bucket(ref), ref.record
    if claim is None and record and (tpu := record.external):
        zone = next(spec.zones[0] for spec in record.specs if spec.external)
        claim = Claim(ref.name, ref.location.bucket, tpu.name, zone, tpu.id)
    return describe(session, claim, record) if claim else None


def describe(session: Session, claim: Claim, record: ClusterRecord | None) -> AdoptedTpu | None:
    """The TPU as it is now, or None if it no longer exists."""
    try:
        details = session.cloud.tpu.details(claim.zone, claim.tpu)
    except errors.TpuctlError:
        # It must be assumed to bill.
        tpu = ExternalTpu(claim.tpu, claim.tpu_id)
        recorded = adopted_by(record) if record else None
        return recorded or AdoptedTpu.of(tpu, session.cloud.project, claim.zone, None)
    if details is None or details.machine.id != claim.tpu_id:
        return None
    node, hourly = details.machine, None
    with contextlib.suppress(errors.BadInput):
        size = size_named(node.type)
        hourly = prices.slice_price(size, region_of(claim.zone), details.capacity).hourly
    tpu = ExternalTpu(node.name, node.id, node.parent)
    found = AdoptedTpu.of(tpu, session.cloud.project, claim.zone, hourly)
    if node.state in (*_GONE, "STOPPED"):
        return replace(found, hourly_price=0.0, price_note=node.state.lower())
    if record and record.under_grant:
        lapsed = session.clock.time() >= (record.limits.grant_ends_at or math.inf)
        return found if lapsed else replace(found, hourly_price=0.0, price_note=GRANT_NOTE)
    return found


def of_cluster(
    session: Session, ref: ClusterRef, claim: Claim, on_event: OnEvent, *, purge: bool
) -> bool:
    """Call it once the record has ended, or is known to be lost. True if no agent is left."""
    now = lookup.with_record(session, ref).record
    if now and not now.tombstone and not (ref.record and ref.record.id == now.id):
        # A new cluster has taken over the bucket, and the claim in its labels.
        return False
    unreached: tuple[int, ...] = ()
    if node := _node(session, claim):
        unreached = _remove_agent(session, claim, node, "purge" if purge else "down", on_event)
        if not _has_rival(session, claim):
            _remove_keys(session, claim, lambda _: True, on_event)
    # An agent that is still there needs the bucket to learn that its cluster has ended.
    if not unreached:
        with contextlib.suppress(errors.NotFound):
            bucket.revoke_hosts(session.cloud, ref.location)
            session.cloud.storage.label(claim.bucket, dict.fromkeys(labels.ADOPTED))
    return not unreached


def of_unrecorded(session: Session, claim: Claim, on_event: OnEvent) -> bool:
    """For an `up` that got no further than logging in: its key, and the user made for that.

    False if they are left for another cluster, which has adopted the TPU since.
    """
    from tpuctl.ssh.identity import identity

    node = _node(session, claim)
    if node is None or not (keys := claims.keys_of(node, claim.cluster)):
        return True
    # No bucket is named "", so a cluster of the same name counts too.
    if _has_rival(session, replace(claim, bucket="")):
        return False
    if keys == keys_in(node.metadata).keys():
        _remove_agent(session, replace(claim, bucket="none"), node, "down", ignore)
        keys.add(identity(session.settings.home).public)
    _remove_keys(session, claim, keys.__contains__, on_event)
    return True


def _node(session: Session, claim: Claim) -> Machine | None:
    node = session.cloud.tpu.get(claim.zone, claim.tpu)
    return node if node and node.id == claim.tpu_id and node.state not in _GONE else None


def _has_rival(session: Session, claim: Claim) -> bool:
    discovered = lookup.discover(session, thorough=False)
    discovered.require_complete()
    return claims.rival(discovered.refs, claim) is not None


def _remove_agent(
    session: Session, claim: Claim, node: Machine, how: str, on_event: OnEvent
) -> tuple[int, ...]:
    """Return the workers on which that failed."""
    from tpuctl.cluster.adopt.hosts import AdoptedHosts

    def warn(text: str) -> None:
        on_event(Event("tpu", text, "warning"))

    later = "The agent removes itself once it runs and sees that its cluster has ended."
    if node.state != "READY":
        warn(f"TPU {node.name} is {node.state}, so tpuctl cannot log in to it. {later}")
        return tuple(range(len(node.addresses) or 1))
    on_event(Event("tpu", f"removing the agent from {node.name}"))
    replies = AdoptedHosts(session, claim, node, on_event).run("remove", claim.bucket, how)
    on_event(Event("ssh", "", "over"))
    for reply in replies:
        for folder in reply.values("kept"):
            warn(f"Worker {reply.worker} had not saved its files, so they are in {folder} there.")
    failed = {reply.worker: reply.error for reply in replies if reply.error}
    if failed:
        on_event(Event("tpu", "", "over"))
        why = next(iter(failed.values())).summary
        warn(f"Could not remove the agent from {workers(list(failed))}. {why} {later}")
    else:
        on_event(Event("tpu", f"removed the agent from {node.name}", "done"))
    return tuple(failed)


def _remove_keys(
    session: Session, claim: Claim, unwanted: Callable[[str], bool], on_event: OnEvent
) -> None:
    """A node has no fingerprint, so each write follows a read, and is checked by another."""
    clock, action = session.clock, f"remove tpuctl's SSH keys from TPU {claim.tpu}"
    deadline = clock.time() + _BUSY_SECONDS
    while node := _node(session, claim):
        wanted = without_keys(node.metadata, filter(unwanted, keys_in(node.metadata)))
        if wanted == node.metadata:
            return
        try:
            session.cloud.tpu.set_metadata(action, node, wanted)
        except (errors.Conflict, errors.Unavailable, errors.Rejected) as error:
            if node.state != "READY":
                remedy = "Remove the lines that start with tpuctl: from its ssh-keys metadata."
                on_event(Event("tpu", f"{error.summary} {remedy}", "warning"))
                return
            if clock.time() > deadline or isinstance(error, errors.Rejected):
                raise
            clock.sleep(_RETRY_SECONDS)
