"""Creates, lists and deletes the secrets that tpuctl stores for a cluster."""

import contextlib
from dataclasses import replace

from tpuctl import errors
from tpuctl.cloud.client import Cloud
from tpuctl.cloud.secrets import Secret
from tpuctl.cluster.lookup import ClusterRef, with_record
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Location, update_record
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.resources import labels, machines
from tpuctl.session import Session

_LOCATION_ANNOTATION = "tpuctl-location"
"""The annotation that leads from a secret to its cluster's record."""

# Nothing can renew a secret while a run goes on, and each new attempt reads it again. So the
# expiry has to outlast any run, and only catches what everybody forgot.
_TTL_SECONDS = 365 * 86400
_DELETE_TIMEOUT_SECONDS = 60.0


def name_for(record: ClusterRecord, variable: str) -> str:
    return _prefix(record.name, record.id) + variable


def cluster_id(secret: Secret) -> str | None:
    """None unless tpuctl made it. A copy that somebody made with our labels has another name."""
    name, found = secret.labels.get(labels.CLUSTER), secret.labels.get(labels.ID)
    return found if name and found and secret.name.startswith(_prefix(name, found)) else None


def location_of(secret: Secret) -> Location | None:
    bucket, _, prefix = secret.annotations.get(_LOCATION_ANNOTATION, "").partition("/")
    return Location(bucket, prefix) if bucket else None


def list_all(cloud: Cloud) -> list[Secret]:
    """Those of every cluster in the project."""
    return [s for s in cloud.setup.secrets.with_label(labels.ID) if cluster_id(s)]


def of_cluster(session: Session, ref: ClusterRef) -> list[Secret]:
    """The secrets to delete with the cluster. Makes no call if its record says it has none."""
    record = ref.record
    if not (record.has_secrets if record else ref.machines or ref.bucket or ref.problem):
        return []
    try:
        named = [s for s in list_all(session.cloud) if s.labels[labels.CLUSTER] == ref.name]
    except errors.SetupError as error:
        # Most projects never use Secret Manager, and a lost record must not make them need it.
        if record or isinstance(error, errors.NoCredentials | errors.PermissionDenied):
            raise
        return []
    ids = {record.id} if record else {machines.cluster_id(machine) for machine in ref.machines}
    others = {cluster_id(s) for s in named if location_of(s) == ref.location} - ids
    if others:
        # Read after the listing, so it cannot miss a new cluster whose secrets are in that.
        now = with_record(session, ref)
        if now.problem and type(now.problem) is not errors.UnreadableRecord:
            raise now.problem
        ids |= others - {now.record.id if now.record and not now.record.tombstone else None}
    return sorted((s for s in named if cluster_id(s) in ids), key=lambda secret: secret.name)


def name_pattern(ref: ClusterRef) -> str:
    """A pattern to show in place of names that could not be listed."""
    return name_for(ref.record, "*") if ref.record else f"tpuctl-{ref.name}-*"


def mark_deleted(session: Session, ref: ClusterRef) -> None:
    """Clear `has_secrets`, so that a kept bucket's next user needs no Secret Manager access."""

    def cleared(now: ClusterRecord) -> ClusterRecord:
        same = ref.record and now.id == ref.record.id and now.tombstone
        return replace(now, has_secrets=False) if same else now

    if ref.record and ref.record.has_secrets:
        with contextlib.suppress(errors.TpuctlError, BadRecord):
            update_record(session.store(ref.location), ClusterRecord, paths.CLUSTER, cleared)


def ensure(session: Session, location: Location, record: ClusterRecord, variable: str) -> Secret:
    """The variable's secret, which is made empty if there is none."""
    api, name = session.cloud.setup.secrets, name_for(record, variable)
    found = api.get(api.path(name))
    if found is None:
        our_labels = labels.of_machine(record.name, record.owner, record.id)
        annotations = {_LOCATION_ANNOTATION: f"{location.bucket}/{location.prefix}"}
        # Another `run` made it meanwhile, or our own first try did.
        with contextlib.suppress(errors.Conflict):
            return api.create(name, record.region, our_labels, annotations, _TTL_SECONDS)
        found = api.get(api.path(name))
    if found is None or cluster_id(found) != record.id:
        raise errors.Conflict(
            f"Could not store the secret {variable}.",
            cause=f"The name {name} is taken by a secret without this cluster's labels.",
            remedy="Delete that secret if it is yours, and try again.",
        )
    if found.expires_at and found.expires_at < session.clock.time() + _TTL_SECONDS / 2:
        api.extend_ttl(found.path, _TTL_SECONDS)
    return found


def remove(session: Session, secret: Secret) -> None:
    """Delete the secret, and wait until Google no longer shows it."""
    api, clock = session.cloud.setup.secrets, session.clock
    deadline = clock.time() + _DELETE_TIMEOUT_SECONDS
    api.delete(secret.path)
    while api.get(secret.path) is not None:
        if clock.time() > deadline:
            raise errors.Unavailable(
                f"Could not delete secret {secret.name}.",
                cause="Google accepted the request, but still shows it.",
                remedy="",
            )
        clock.sleep(1.0)
        api.delete(secret.path)


def _prefix(name: str, cluster: str) -> str:
    return f"tpuctl-{name}-{cluster}-"
