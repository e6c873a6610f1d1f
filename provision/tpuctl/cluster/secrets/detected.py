"""Detects secrets that were given as ordinary variables, as in `--env HF_TOKEN`.

They are stored in Secret Manager like the others. The user did not ask for that, so a project that
cannot use Secret Manager still gets its run: the values are kept in the bucket until the run ends.
"""

import contextlib
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from tpuctl import errors
from tpuctl.cluster.lookup import ClusterRef, with_record
from tpuctl.cluster.secrets import stage
from tpuctl.cluster.secrets.stage import SecretsPlan
from tpuctl.events import Event, OnEvent
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.secrets import credentials
from tpuctl.session import Session, token

# USE_AUTH_TOKEN=true is not a secret, and masking it would shred the log.
_MIN_LENGTH = 8
_CONTAINS_SECRET = re.compile(
    r"PRIVATE KEY-----|://[^/\s:@]*:[^/\s@]+@|hooks\.slack\.com/services/|discord\.com/api/webhooks/"
)
_PATH_OR_MARKUP = re.compile(r"(?:\.{0,2}|~)/[\w./-]*\.\w+|<.*>|\[\w+\]")
_UNUSABLE = (errors.SetupError, errors.Rejected, errors.BadInput)


def is_secret(name: str, value: str) -> bool:
    named = credentials.is_secret_name(name) and not _PATH_OR_MARKUP.fullmatch(value)
    shaped = credentials.contains_token(value) or bool(_CONTAINS_SECRET.search(value))
    return shaped or (named and len(value.strip()) >= _MIN_LENGTH)


def find_in(
    variables: Mapping[str, str], environment: Mapping[str, str], declared: Collection[str]
) -> dict[str, str]:
    """The variables that are or contain a secret, as HEADER=Bearer ${API_TOKEN} does once expanded.

    `declared` names the variables of `environment` that are the run's secrets.
    """
    known = {
        value
        for name, value in (*variables.items(), *environment.items())
        if len(value) >= _MIN_LENGTH and (name in declared or is_secret(name, value))
    }
    return {
        name: value
        for name, value in variables.items()
        if is_secret(name, value) or any(secret in value for secret in known)
    }


def plan(
    session: Session, ref: ClusterRef, record: ClusterRecord, values: Mapping[str, str]
) -> SecretsPlan:
    if not values:
        return SecretsPlan((), lambda _: {})

    def to_bucket(_: OnEvent) -> dict[str, str]:
        places = {name: paths.secrets(record.id) + token(12) for name in values}
        for name, path in places.items():
            session.store(ref.location).write(path, values[name].encode(errors="surrogateescape"))
        return places

    def warning(error: errors.TpuctlError) -> str:
        return (
            f"Secret Manager cannot be used, so {', '.join(values)} will be kept in the cluster's "
            "bucket until the run ends. Anyone who can read the bucket can read the values; logs "
            f"are still masked. {error.cause} {error.remedy}"
        )

    settings = replace(session.settings, environment={**session.settings.environment, **values})
    try:
        managed = stage.plan(
            replace(session, settings=settings),
            ref,
            record,
            dict.fromkeys(values, ""),
            require_access=True,
        )
    except _UNUSABLE as error:
        return SecretsPlan((warning(error),), to_bucket)

    def apply(on_event: OnEvent) -> dict[str, str]:
        try:
            return managed.apply(on_event)
        except _UNUSABLE as error:
            on_event(Event("secret", warning(error), "warning"))
            return to_bucket(on_event)

    return SecretsPlan(managed.warnings, apply)


def discard_all(session: Session, ref: ClusterRef) -> None:
    """Delete the secrets that unfinished runs left in a bucket that outlives its cluster."""
    store = session.store(ref.location)
    with contextlib.suppress(errors.NotFound, BadRecord):
        now = with_record(session, ref).record
        live = paths.secrets(now.id) if now and not now.tombstone else None
        for entry in store.entries(paths.SECRETS):
            if not (live and entry.path.startswith(live)):
                store.delete(entry.path)
