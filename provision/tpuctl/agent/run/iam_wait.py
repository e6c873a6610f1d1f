"""Waits for the IAM bindings added for this run to take effect, which can take minutes."""

import json
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import urlencode

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.protocol.clock import Clock

WAIT_SECONDS = 480.0


def wait(
    own: Bucket,
    granted: Mapping[str, Sequence[str]],
    clock: Clock,
    *,
    cancelled: Callable[[], bool],
    say: Callable[[str], None],
) -> None:
    """On a timeout the job starts anyway, since it may not need the bucket."""
    deadline = clock.time() + WAIT_SECONDS
    for name, permissions in granted.items():
        query = urlencode({"permissions": permissions}, doseq=True)
        url, announced = f"{own.endpoint}/storage/v1/b/{name}/iam/testPermissions?{query}", False
        while not cancelled():
            reply = own.api.call("GET", url, accept=[400, 403, 404])
            if reply.status != 200:
                break
            if set(json.loads(reply.body).get("permissions", ())) >= set(permissions):
                break
            if clock.time() > deadline:
                say(f"the TPU still has no access to gs://{name}; starting the job anyway")
                break
            if not announced:
                say(f"waiting for the TPU's new access to gs://{name} to take effect")
            announced = True
            clock.sleep(1.0)
