"""Turns a request into a call, lets faults strike it, and hands it to its API."""

import contextlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from http.client import responses
from types import MappingProxyType
from typing import Any
from urllib.parse import unquote

from tpuctl.sim.call import OLDER_APIS, PROJECT_APIS, Call, Caller, Handler, Json, json_response
from tpuctl.sim.errors import ApiError, not_simulated, unauthenticated
from tpuctl.sim.faults import TRANSPORT_KINDS, Fault, NoReply
from tpuctl.sim.front import access, batch, fields, multipart, schema
from tpuctl.sim.front.discovery import Document, Method, document
from tpuctl.sim.iam import Iam
from tpuctl.sim.wire import Request, Response
from tpuctl.sim.world import PROJECT, PROJECT_NUMBER, World

_PREFIXES = MappingProxyType(
    {f"/{version}/": ("tpu", version) for version in ("v2", "v2alpha1")}
    | {f"/{api}/v1/": (api, "v1") for api in OLDER_APIS + PROJECT_APIS}
)
_BATCHES = MappingProxyType(
    {"/batch/storage/v1": ("storage", 100), "/batch/compute/v1": ("compute", 1000)}
)
_MEDIA_PREFIX = re.compile(r"(/resumable/upload|/upload|/download)(?=/storage/v1/)")
_SESSION = re.compile(r"[?&]upload_id=([^&]*)")
_FAULT_MESSAGES = MappingProxyType(
    {
        429: "Rate Limit Exceeded",
        500: "Internal error encountered.",
        503: "The service is currently unavailable.",
    }
)


class Gateway:
    def __init__(self, world: World, iam: Iam, apis: Mapping[str, Mapping[str, Handler]]) -> None:
        self.calls: Counter[str] = Counter()
        self._world = world
        self._iam = iam
        self._apis = apis

    def call_names(self) -> list[str]:
        return sorted(name for handlers in self._apis.values() for name in handlers)

    def handle(self, request: Request) -> Response:
        path = request.target.partition("?")[0]
        if request.method != "POST" or path not in _BATCHES:
            return self._handle_one(request)
        api, most = _BATCHES[path]
        try:
            return batch.run(request, self._handle_one, most)
        except ApiError as error:
            return error.response(api)

    def _handle_one(self, request: Request) -> Response:
        path = request.target.partition("?")[0]
        if media := _MEDIA_PREFIX.match(path):
            path = path[media.end() :]
        found = (api for prefix, api in _PREFIXES.items() if path.startswith(prefix))
        api, version = next(found, (None, None))
        if api is None:
            return _unknown_url(request).response("tpu")
        if api in PROJECT_APIS:
            path = path.removeprefix(f"/{api}")
        try:
            return self._serve(document(api, version), path, request)
        except ApiError as error:
            return error.response(api)

    def _serve(self, api: Document, path: str, request: Request) -> Response:
        session = _SESSION.search(request.target) if api.api == "storage" else None
        route = api.route("POST" if session else request.method, path)
        if route is None or (session and route[0].name != "objects.insert"):
            raise _unknown_url(request)
        method, variables = route
        self.calls[method.name] += 1
        caller = self._authenticate(request, session[1] if session else None)
        handler = self._apis.get(api.api, {}).get(method.name)
        if handler is None:
            raise not_simulated(f"the method {api.api}.{method.name.removeprefix(f'{api.api}.')}")
        call = _read_call(api, method, path, variables, caller, request)
        run = partial(self._run, api, method, handler, call)
        fault = self._world.faults.take(call, TRANSPORT_KINDS)
        if fault is None:
            return run()
        if fault.kind == "error":
            raise _injected_error(fault, call)

        def run_unheard() -> None:
            with contextlib.suppress(ApiError):
                run()

        if fault.kind == "lost-reply":
            run_unheard()
        elif fault.kind == "late-commit":
            self._world.after(fault.delay, run_unheard)
        raise NoReply(f"{fault.kind} on {call.name}")

    def _authenticate(self, request: Request, session: str | None) -> Caller:
        if session is None:
            return self._iam.authenticate(request.headers.get("authorization", ""))
        if owner := self._iam.session_owner(session):
            return owner
        raise ApiError(404, "No such upload.")

    def _run(self, api: Document, method: Method, handler: Handler, call: Call) -> Response:
        access.check(self._world, self._iam, method, call)
        selection = fields.parse(api, method.response, call.query.get("fields", ""))
        result = handler(call)
        if isinstance(result, Response):
            return result
        return json_response(fields.select(result, selection))


def _read_call(
    api: Document,
    method: Method,
    path: str,
    variables: Mapping[str, str],
    caller: Caller,
    request: Request,
) -> Call:
    schema.check_path(method, variables)
    query = schema.parse_query(api, method, request.target.partition("?")[2])
    raw, media = request.body, b""
    if method.name == "objects.insert":
        raw, media, request = _split_upload(request, query)
    body = schema.parse_body(api, method, raw)
    zone = variables.get("locationsId") or variables.get("zone", "")
    return Call(
        api=api.api,
        name=method.name,
        caller=caller,
        resource=_resource(api.api, method, path, variables, query, body),
        zone="" if zone == "-" else zone,
        path=variables,
        query=query,
        body=body,
        media=media,
        request=request,
        version=api.version,
    )


def _split_upload(request: Request, query: Mapping[str, Any]) -> tuple[bytes, bytes, Request]:
    """Return an upload's JSON, its data, and the request with the data's content type."""
    if not request.target.startswith(("/upload/", "/resumable/upload/")):
        message = "Upload requests must include an uploadType URL parameter and a URL path "
        raise ApiError(400, message + "beginning with /upload/", "wrongUrlForUpload")
    kind = query.get("uploadType", "media")
    if kind == "media" or "uploadId" in query:
        return b"", request.body, request
    if kind == "resumable":
        data_type, raw, media = request.headers.get("x-upload-content-type", ""), request.body, b""
    elif kind == "multipart":
        parts = multipart.split(request.headers.get("content-type", ""), request.body)
        if len(parts) != 2:
            raise ApiError(400, "A multipart upload must have two parts.", "badContent")
        data_type, raw, media = (
            parts[1].headers.get("content-type", ""),
            parts[0].body,
            parts[1].body,
        )
    else:
        raise ApiError(400, f"Invalid value for parameter 'uploadType': '{kind}'.")
    return raw, media, replace(request, headers={**request.headers, "content-type": data_type})


def _resource(
    api: str,
    method: Method,
    path: str,
    variables: Mapping[str, str],
    query: Mapping[str, Any],
    body: Json,
) -> str:
    if api == "storage":
        named = query.get("name") or body.get("name")
        parts = (variables.get("bucket"), variables.get("object", named))
        return "gs://" + "/".join(filter(None, parts))
    verb = method.name.rpartition(".")[2]
    if api == "compute":
        names = unquote(path).split("/")[3:]
        new = body.get("name") if verb == "insert" else None
        # An action such as `wait` follows the name, unless it is the name.
        if names[-1] == verb and verb not in ("get", "delete"):
            names.pop()
    else:
        names = unquote(path).removesuffix(f":{verb}").split("/")[2:]
        new = query.get("nodeId") or query.get("queuedResourceId")
    if names[:2] == ["projects", PROJECT_NUMBER]:
        names[1] = PROJECT
    return "/".join([*names, new] if new else names)


def _injected_error(fault: Fault, call: Call) -> ApiError:
    reason = fault.code if isinstance(fault.code, str) else None
    if fault.message is None and reason is None:
        if fault.status == 401:
            return unauthenticated()
        if fault.status == 403:
            return access.denied(call)
    usual = _FAULT_MESSAGES.get(fault.status, responses.get(fault.status, "Unknown error"))
    if reason == "rateLimitExceeded":
        usual = _FAULT_MESSAGES[429]
    return ApiError(fault.status, fault.message or usual, reason)


def _unknown_url(request: Request) -> ApiError:
    path = request.target.partition("?")[0]
    return ApiError(404, f"No API that the simulator knows has {request.method} {path}.")
