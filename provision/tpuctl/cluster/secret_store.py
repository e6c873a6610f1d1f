"""The secrets that tpuctl stores for a cluster: how they are made, told from others and removed."""

import contextlib
from collections.abc import Collection

from tpuctl import errors
from tpuctl.cloud.secrets import Secret
from tpuctl.cluster.session import Session
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.store import Location
from tpuctl.resources import labels

_PLACE = "tpuctl-location"
"""The annotation that leads from a secret to its cluster's record."""

# Nothing can renew a secret while a run goes on, and each new attempt reads it again. So the
# expiry has to outlast any run, and only catches what everybody forgot.
_LIFE_SECONDS = 365 * 86400
_GONE_SECONDS = 60.0


def name_for(record: ClusterRecord, variable: str) -> str:
    return _prefix(record.name, record.id) + variable


def cluster_id(secret: Secret) -> str | None:
    """None unless tpuctl made it. A copy that somebody made with our labels has another name."""
    name, found = secret.labels.get(labels.CLUSTER), secret.labels.get(labels.ID)
    return found if name and found and secret.name.startswith(_prefix(name, found)) else None


def location_of(secret: Secret) -> Location | None:
    bucket, _, prefix = secret.annotations.get(_PLACE, "").partition("/")
    return Location(bucket, prefix) if bucket else None


def ours(session: Session) -> list[Secret]:
    """Those of every cluster in the project."""
    return [s for s in session.cloud.setup.secrets.labelled(labels.ID) if cluster_id(s)]


def of_clusters(session: Session, ids: Collection[str]) -> list[Secret]:
    return [secret for secret in ours(session) if cluster_id(secret) in ids]


def ensure(session: Session, location: Location, record: ClusterRecord, variable: str) -> Secret:
    """The variable's secret, which is made empty if there is none."""
    api, name = session.cloud.setup.secrets, name_for(record, variable)
    found = api.get(api.path(name))
    if found is None:
        marks = labels.of_machine(record.name, record.owner, record.id)
        place = {_PLACE: f"{location.bucket}/{location.prefix}"}
        # Another `run` made it meanwhile, or our own first try did.
        with contextlib.suppress(errors.Conflict):
            return api.create(name, record.region, marks, place, _LIFE_SECONDS)
        found = api.get(api.path(name))
    if found is None or cluster_id(found) != record.id:
        raise errors.Conflict(
            f"Could not store the secret {variable}.",
            cause=f"The name {name} is taken by a secret without this cluster's labels.",
            remedy="Delete that secret if it is yours, and try again.",
        )
    if found.expires_at and found.expires_at < session.clock.time() + _LIFE_SECONDS / 2:
        api.prolong(found.path, _LIFE_SECONDS)
    return found


def remove(session: Session, secret: Secret) -> None:
    """Return only once it has been seen to be gone."""
    api, clock = session.cloud.setup.secrets, session.clock
    deadline = clock.time() + _GONE_SECONDS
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
