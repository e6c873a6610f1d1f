"""One machine's metadata server."""

import json
import re
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote

from tpuctl.sim.core.call import Caller, Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.iam.auth import Iam
from tpuctl.sim.wire import Request, Response

_ROOT = "/computeMetadata/v1/"
_GUEST_ATTRIBUTES = "instance/guest-attributes"
_GUEST_KEY = re.compile(r"[\w-]{1,128}/[\w-]{1,128}")
_GUEST_VALUE_BYTES = 256 * 1024
_GUEST_QUERIES_A_MINUTE = 10
_TOKEN_LIFETIME = 3600
_TOKEN_RENEWAL = 300
# A node's hosts run in a project of Google's, so their metadata server does not name the user's.
_TENANT_PROJECT = ("b5f1c0de7a3e9d2c4-tp", "987654321098")


@dataclass(frozen=True)
class Identity:
    resource: str
    name: str
    id: str
    zone: str
    worker: int
    chips: int
    attributes: Mapping[str, str]
    """The metadata that the user gave."""
    added: Mapping[str, str]
    """The metadata that Google adds, which no API shows."""
    account: str | None
    scopes: tuple[str, ...]
    subnetwork: str
    external_ip: bool
    in_node: bool
    group: str | None = None
    """The managed instance group that an instance belongs to."""


class MetadataServer:
    def __init__(
        self, cloud: Cloud, iam: Iam, identity: Identity, online: Callable[[], bool]
    ) -> None:
        self.preempted = False
        self.maintenance_event = "NONE"
        self.attributes = {**identity.attributes, **identity.added}
        self._cloud = cloud
        self._iam = iam
        self.identity = identity
        self._online = online
        self._guest_attributes: dict[str, str | Callable[[], str]] = {}
        self._guest_queries: deque[float] = deque(maxlen=_GUEST_QUERIES_A_MINUTE)
        self._token = ""
        self._token_expires = float("-inf")

    def handle(self, request: Request) -> Response:
        target, _, raw_query = request.target.partition("?")
        query = dict(parse_qsl(raw_query))
        if target == "/":
            return _text("computeMetadata/\n")
        if request.headers.get("metadata-flavor") != "Google":
            return _text("Missing required header: Metadata-Flavor", 403)
        if not target.startswith(_ROOT):
            return _not_found()
        if query.get("wait_for_change", "").lower() == "true":
            return _text("The tpuctl simulator does not simulate wait_for_change.", 501)
        path = unquote(target.removeprefix(_ROOT)).strip("/")
        recursive = query.get("recursive", "").lower() == "true"
        with self._cloud.locked():
            if f"{path}/".startswith(f"{_GUEST_ATTRIBUTES}/"):
                return self._guest_query(request, path[len(_GUEST_ATTRIBUTES) + 1 :], recursive)
            if request.method != "GET":
                return _text("Method not allowed", 405)
            account = self.identity.account
            for alias in ("default", account):
                if account and path == f"instance/service-accounts/{alias}/token":
                    return self._access_token(account)
            return _look_up(self._tree(), path, recursive)

    @property
    def has_guest_attributes(self) -> bool:
        cloud = self._cloud
        requested = is_on("enable-guest-attributes", self.attributes, cloud.common_metadata)
        return cloud.guest_attributes_allowed and (self.identity.in_node or requested)

    def replace_attributes(self, given: Mapping[str, str]) -> None:
        # In place, because the guest holds this mapping too.
        wanted = {**given, **self.identity.added}
        self.attributes.update(wanted)
        for key in self.attributes.keys() - wanted.keys():
            del self.attributes[key]

    def publish(self, key: str, value: str | Callable[[], str]) -> None:
        """Write a guest attribute as Google's own agent, whose queries are not counted."""
        if self.has_guest_attributes:
            self._guest_attributes[key] = value

    def published(self, query_path: str) -> list[Json]:
        """The guest attributes at or under a path, in the form that the APIs return."""
        prefix = query_path.strip("/")
        items = []
        for path, value in sorted(self._guest_attributes.items()):
            if not prefix or f"{path}/".startswith(f"{prefix}/"):
                text = self._guest_attributes[path] = value() if callable(value) else value
                namespace, _, key = path.partition("/")
                items.append({"namespace": namespace, "key": key, "value": text})
        return items

    def _tree(self) -> Json:
        me = self.identity
        project, number = _TENANT_PROJECT if me.in_node else (PROJECT, PROJECT_NUMBER)
        account = {"aliases": ["default"], "email": me.account, "scopes": list(me.scopes)}
        return {
            "instance": {
                "attributes": dict(self.attributes),
                "hostname": f"{me.name}.{me.zone}.c.{project}.internal",
                "id": int(me.id),
                "maintenance-event": self.maintenance_event,
                "name": me.name,
                "preempted": "TRUE" if self.preempted else "FALSE",
                "service-accounts": {"default": account, me.account: account} if me.account else {},
                "zone": f"projects/{number}/zones/{me.zone}",
            },
            "project": {
                "attributes": {} if me.in_node else dict(self._cloud.common_metadata),
                "numeric-project-id": int(number),
                "project-id": project,
            },
            "universe": {"universe-domain": "googleapis.com"},
        }

    def _access_token(self, account: str) -> Response:
        now = self._cloud.now
        # Google returns the same token until it nearly expires, so `expires_in` can be short.
        if self._token_expires - now <= _TOKEN_RENEWAL:
            me = self.identity
            machine = f"{me.group}/{me.resource}" if me.group else me.resource
            caller = Caller(account, frozenset(me.scopes), machine)
            self._token = self._iam.issue(caller, lifetime=_TOKEN_LIFETIME, online=self._online)
            self._token_expires = now + _TOKEN_LIFETIME
        left = int(self._token_expires - now)
        return _json({"access_token": self._token, "expires_in": left, "token_type": "Bearer"})

    def _guest_query(self, request: Request, key: str, recursive: bool) -> Response:
        if not self.has_guest_attributes:
            return _text("Guest attributes endpoint access is disabled.", 403)
        recent = self._guest_queries
        if len(recent) == recent.maxlen and self._cloud.now - recent[0] < 60:
            return _text("Too many requests.", 429)
        recent.append(self._cloud.now)
        if request.method == "GET":
            tree: Json = {}
            for item in self.published(""):
                tree.setdefault(item["namespace"], {})[item["key"]] = item["value"]
            return _look_up(tree, key, recursive)
        if not _GUEST_KEY.fullmatch(key) or len(request.body) > _GUEST_VALUE_BYTES:
            return _text("A guest attribute is NAMESPACE/KEY, with at most 256 KiB.", 400)
        if request.method == "PUT":
            self._guest_attributes[key] = request.body.decode(errors="replace")
        elif request.method == "DELETE":
            self._guest_attributes.pop(key, None)
        else:
            return _text("Method not allowed", 405)
        return _text("")


def is_on(key: str, *sources: Mapping[str, str]) -> bool:
    """The first source that has the key decides."""
    return next((source[key] for source in sources if key in source), "").upper() == "TRUE"


def _look_up(tree: Json, path: str, recursive: bool) -> Response:
    entry: Any = tree
    for segment in filter(None, path.split("/")):
        if not isinstance(entry, dict) or segment not in entry:
            return _not_found()
        entry = entry[segment]
    if isinstance(entry, dict):
        if recursive:
            return _json(entry)
        entry = [key + "/" * isinstance(value, dict) for key, value in sorted(entry.items())]
    return _text("".join(f"{line}\n" for line in entry) if isinstance(entry, list) else str(entry))


def _text(text: str, status: int = 200, kind: str = "application/text") -> Response:
    return Response(status, {"Metadata-Flavor": "Google", "Content-Type": kind}, text.encode())


def _json(body: Json) -> Response:
    return _text(json.dumps(body), kind="application/json")


def _not_found() -> Response:
    return _text("Not found", 404)
