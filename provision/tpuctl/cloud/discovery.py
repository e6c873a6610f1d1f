"""Runs the discovery client's requests over the same kind of session as the other clients."""

import functools
from typing import Any
from urllib.parse import urlsplit

from google.auth.transport.requests import AuthorizedSession
from googleapiclient import discovery

from tpuctl.cloud.calls import TIMEOUT, HttpFailure


@functools.cache
def collection(api: str, version: str, name: str) -> Any:
    """Builds requests from the schema that ships with the client. It holds no credentials."""
    return getattr(_service(api, version), name)()


@functools.cache
def _service(api: str, version: str) -> Any:
    return discovery.build(api, version, http=object(), static_discovery=True)


class Transport:
    """httplib2, the client's own, is not safe across threads and has its own errors."""

    def __init__(self, credentials: Any, endpoint: str) -> None:
        self._session = AuthorizedSession(credentials)
        self._endpoint = endpoint

    def execute(self, request: Any) -> dict[str, Any]:
        url = urlsplit(request.uri)
        reply = self._session.request(
            request.method,
            f"{self._endpoint}{url.path}?{url.query}",
            data=request.body,
            headers=request.headers,
            timeout=TIMEOUT,
        )
        if reply.status_code >= 300:
            raise HttpFailure(reply.status_code, reply.content)
        return dict(reply.json())
