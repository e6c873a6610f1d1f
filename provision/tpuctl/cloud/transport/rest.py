"""Plain JSON calls, and how every client's session finds its way to Google."""

import ipaddress
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import requests
from google.auth.transport.requests import AuthorizedSession

from tpuctl.cloud.transport.calls import Caller, HttpFailure


def route(session: Any, endpoint: str, call: Caller) -> Any:
    """Keep the user's settings for other servers from spoiling a `requests` session."""
    # A `default` entry in ~/.netrc would otherwise replace the token with its password.
    session.auth = lambda request: request
    # A proxy cannot reach this machine's loopback, and would be handed the token in clear.
    session.trust_env = not _is_loopback(urlsplit(endpoint).hostname or "")
    if call.adapter:
        session.mount(endpoint, call.adapter)
    return session


class Transport:
    def __init__(self, call: Caller, credentials: Any, endpoint: str) -> None:
        self._session = route(AuthorizedSession(credentials), endpoint, call)
        self._endpoint, self._timeout, self._clock = endpoint, call.timeout, call.clock

    def send(
        self,
        method: str,
        target: str,
        body: str | None = None,
        query: Mapping[str, str | list[str]] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        kind = {"Content-Type": "application/json"} if body else {}
        content = body.encode() if body else None
        return dict(self.raw(method, target, content, query, {**kind, **(headers or {})}).json())

    def raw(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        query: Mapping[str, str | list[str]] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> requests.Response:
        sent_at = self._clock.local.time()
        reply: requests.Response = self._session.request(
            method,
            self._endpoint + target,
            params=query,
            data=body,
            headers=dict(headers or {}),
            timeout=self._timeout,
        )
        self._clock.observe(reply, sent_at)
        if reply.status_code >= 300:
            raise HttpFailure(reply.status_code, reply.content)
        return reply


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
