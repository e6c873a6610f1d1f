"""Reads a run's secrets from Secret Manager."""

import base64
import json
from collections.abc import Callable, Mapping

from tpuctl.agent.gcp.http import Api, Unreachable
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.endpoints import Endpoints, override_variable

_IAM_DELAY_SECONDS, _OUTAGE_SECONDS, _MAX_PAUSE_SECONDS = 480.0, 1800.0, 10


class SecretError(Exception):
    """The message is for the user, and contains no secret value."""


def fetch(
    api: Api,
    endpoints: Endpoints,
    versions: Mapping[str, str],
    clock: Clock,
    cancelled: Callable[[], bool],
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, str]:
    """Return each variable's value. `say` is called once for each secret that is delayed."""
    began = clock.time()

    def read(variable: str, version: str) -> str:
        if endpoints.secretmanager is None:
            raise SecretError(
                f"cannot read the secret for {variable}: Secret Manager has no endpoint here. "
                f"Set {override_variable('secretmanager')} and create the cluster again"
            )
        url, tries = f"{endpoints.secretmanager}/v1/{version}:access", 0
        while True:
            try:
                return _as_variable(variable, _payload(api.call("GET", url).body))
            except Unreachable as error:
                timeouts = {400: 0.0, 404: 0.0, 403: _IAM_DELAY_SECONDS}
                if clock.time() - began >= timeouts.get(error.status, _OUTAGE_SECONDS):
                    raise SecretError(_explain(variable, version, error)) from error
                if not tries:
                    why = "new permissions can take minutes" if error.status == 403 else error
                    say(f"waiting for the secret for {variable}: {why}")
            tries += 1
            for _ in range(min(tries, _MAX_PAUSE_SECONDS)):
                if cancelled():
                    raise SecretError(f"stopped while waiting for the secret for {variable}")
                clock.sleep(1.0)

    return {variable: read(variable, version) for variable, version in versions.items()}


def _payload(body: bytes) -> bytes:
    try:
        payload = json.loads(body)["payload"]
        data = base64.urlsafe_b64decode(payload.get("data", ""))
        if "dataCrc32c" not in payload or int(payload["dataCrc32c"]) == _crc32c(data):
            return data
    except (ValueError, KeyError, TypeError, AttributeError):
        # Not passed on, since a parser's error can quote what it was given.
        pass
    raise Unreachable("the response was corrupted")


def _as_variable(variable: str, data: bytes) -> str:
    if b"\0" in data:
        raise SecretError(
            f"the secret for {variable} has a NUL byte, which environment variables cannot hold. "
            "Store it in base64"
        )
    return data.decode(errors="surrogateescape")


def _explain(variable: str, version: str, error: Unreachable) -> str:
    _, project, _, secret, *_ = version.split("/")
    remedy = "Run the job again"
    if error.status == 403:
        remedy = (
            f"Run `gcloud secrets add-iam-policy-binding {secret} --project {project} --role "
            "roles/secretmanager.secretAccessor --member serviceAccount:ACCOUNT` "
            "with the TPU's service account"
        )
    elif error.status in (400, 404):
        remedy = "That version is disabled or destroyed. Run the job again to use the latest one"
    # Google's message comes last, because a failure's reason is truncated.
    return f"cannot read the secret for {variable}. {remedy} ({error})"


def _crc32c(data: bytes) -> int:
    """Bit by bit, since a secret has 64 KiB at most."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
