"""Builds requests with the discovery client, from the API schemas that ship with it.

`JsonApi` sends them, because httplib2, the client's own transport, is not thread-safe.
"""

import functools
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from tpuctl.cloud.transport.json_api import Json, JsonApi


def prepare(
    api: JsonApi,
    action: str,
    method: str,
    *,
    version: str = "v1",
    idempotent: bool = True,
    **arguments: Any,
) -> Callable[[], Json]:
    """Return a function that sends it. `method` is as in the schema: "instances.insert"."""
    *collection, verb = method.split(".")
    request = getattr(_collection(api.call.api, version, *collection), verb)(**arguments)
    url, body = urlsplit(request.uri), arguments.get("body")
    target = f"{url.path}?{url.query}"
    return lambda: api.send(action, request.method, target, body, idempotent=idempotent)


def send(api: JsonApi, action: str, method: str, **arguments: Any) -> Json:
    return prepare(api, action, method, **arguments)()


@functools.cache
def _collection(api: str, version: str, *names: str) -> Any:
    if names:
        return getattr(_collection(api, version, *names[:-1]), names[-1])()
    from googleapiclient import discovery

    return discovery.build(api, version, http=object(), static_discovery=True)
