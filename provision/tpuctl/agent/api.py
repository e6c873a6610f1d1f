"""Calls to Google's APIs as the machine's service account."""

import json
import random
from collections.abc import Container, Mapping
from dataclasses import dataclass

from tpuctl.agent.metadata import Metadata
from tpuctl.agent.web import Body, Reply, Send, Unreachable
from tpuctl.protocol.clock import Clock

_TRIES = 3
_TRANSIENT = (0, 401, 408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Api:
    send: Send
    metadata: Metadata
    clock: Clock

    def call(
        self,
        method: str,
        url: str,
        body: Body = b"",
        headers: Mapping[str, str] | None = None,
        *,
        accept: Container[int] = (),
    ) -> Reply:
        """Return a success or an accepted status. Longer outages are the caller's to wait out."""
        failure = Unreachable("")
        for tried in range(_TRIES):
            if tried:
                self.clock.sleep(random.uniform(0.5, 1.0) * tried)
            try:
                token = self.metadata.token(fresh=failure.status == 401)
                signed = {**(headers or {}), "Authorization": f"Bearer {token}"}
                reply = self.send(method, url, signed, body)
            except Unreachable as error:
                failure = error
                continue
            if reply.status < 300 or reply.status in accept:
                return reply
            failure = Unreachable(f"{reply.status}: {_message(reply)}", reply.status)
            if reply.status not in _TRANSIENT:
                break
        raise failure


def _message(reply: Reply) -> str:
    try:
        return str(json.loads(reply.body)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return reply.body[:300].decode(errors="replace")
