"""Builds requests with the discovery client, for `rest.Transport` to send.

httplib2, the client's own transport, is not safe across threads and has its own errors.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from tpuctl.cloud.transport.rest import Transport


@functools.cache
def collection(api: str, version: str, name: str) -> Any:
    """Builds requests from the schema that ships with the client. It holds no credentials."""
    return getattr(_service(api, version), name)()


@functools.cache
def _service(api: str, version: str) -> Any:
    from googleapiclient import discovery

    return discovery.build(api, version, http=object(), static_discovery=True)


def sender(
    transport: Transport, request: Any, unlisted: Mapping[str, str] | None = None
) -> Callable[[], dict[str, Any]]:
    """`unlisted` holds query parameters that the schema leaves out."""
    url = urlsplit(request.uri)
    return lambda: transport.send(request.method, f"{url.path}?{url.query}", request.body, unlisted)
