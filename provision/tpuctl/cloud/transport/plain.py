"""An API called by its paths. For a few small reads, parsing its schema would cost the most."""

import json
import re
from collections.abc import Mapping
from typing import Any

from tpuctl import errors
from tpuctl.cloud.transport.calls import Caller, HttpFailure
from tpuctl.cloud.transport.rest import Transport
from tpuctl.protocol.endpoints import override_variable

Json = dict[str, Any]
Query = Mapping[str, str | list[str]]


class PlainApi:
    def __init__(self, call: Caller, credentials: Any, endpoint: str | None, root: str) -> None:
        self.call, self._root = call, root
        self._transport = Transport(call, credentials, endpoint) if endpoint else None

    def get(self, action: str, path: str, query: Query | None = None) -> Json:
        return self.send(action, "GET", path, None, query)

    def find(self, action: str, path: str) -> Json | None:
        """Return None only when Google says that there is no such thing."""
        try:
            return self.get(action, path)
        except (errors.NoProject, errors.Unavailable):
            raise
        except errors.TpuctlError as error:
            # Not by its class, since a missing network has one that suits a failed create.
            if isinstance(error.__cause__, HttpFailure) and error.__cause__.status == 404:
                return None
            raise

    def items(self, action: str, path: str) -> list[Json]:
        found, query = list[Json](), dict[str, str]()
        while True:
            page = self.get(action, path, query)
            found += page.get("items", ())
            if not page.get("nextPageToken"):
                return found
            query["pageToken"] = page["nextPageToken"]

    def post(self, action: str, path: str, body: Json) -> Json:
        return self.send(action, "POST", path, body)

    def send(
        self, action: str, method: str, path: str, body: Json | None, query: Query | None = None
    ) -> Json:
        if (transport := self._transport) is None:
            raise errors.SetupError(
                f"Could not {action}.",
                cause=f"Other APIs have endpoint overrides and {self.call.api} has none, "
                "so it was not called.",
                remedy=f"Set {override_variable(self.call.api)} too.",
            )
        target, text = f"{self._root}/{path}", None if body is None else json.dumps(body)

        def request() -> Json:
            try:
                return transport.send(method, target, text, query)
            except HttpFailure as refusal:
                if not _wants_quota_project(refusal):
                    raise
            # Only now, since naming a project takes a permission there, and the API enabled there.
            ours = {"x-goog-user-project": self.call.project}
            return transport.send(method, target, text, query, ours)

        return self.call(action, request)


def _wants_quota_project(refusal: HttpFailure) -> bool:
    return refusal.status == 403 and bool(re.search(rb"requires a quota project", refusal.body))
