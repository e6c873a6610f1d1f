"""The HTTP sessions to Google's APIs. All are configured here, the client libraries' too."""

import ipaddress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import requests
from google.auth.transport.requests import AuthorizedSession
from requests.adapters import BaseAdapter

from tpuctl.protocol.endpoints import Endpoints


@dataclass(frozen=True)
class Connection:
    """An `api` is the first part of a host name, such as "tpu"."""

    credentials: Any
    endpoints: Endpoints
    adapter: BaseAdapter | None = None
    """Carries the requests in place of the network."""
    _sessions: dict[str, requests.Session] = field(default_factory=dict, init=False)

    def endpoint(self, api: str) -> str:
        """Empty if the API must not be called."""
        return getattr(self.endpoints, api) or ""

    def session(self, api: str) -> requests.Session:
        if api not in self._sessions:
            self._sessions[api] = self._configure(AuthorizedSession(self.credentials), api)
        return self._sessions[api]

    def client(self, api: str, client_class: Any, *response_hooks: Any) -> Any:
        """A client of google-cloud-tpu or -compute. These cannot be given a session."""
        options = {"api_endpoint": self.endpoint(api)}
        client = client_class(
            transport="rest", credentials=self.credentials, client_options=options
        )
        self._configure(client.transport._session, api).hooks["response"].extend(response_hooks)
        return client

    def _configure(self, session: requests.Session, api: str) -> requests.Session:
        # A `default` entry in ~/.netrc would otherwise replace the token with its password.
        session.auth = lambda request: request
        # A proxy cannot reach this machine's loopback, and would get the token unencrypted.
        session.trust_env = not _is_loopback(urlsplit(self.endpoint(api)).hostname or "")
        if self.adapter:
            session.mount(self.endpoint(api), self.adapter)
        return session


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
