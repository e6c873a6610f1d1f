"""Parses a routed request into a `Call`: its parameters, body and target resource."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from tpuctl.sim.core.call import Call, Caller, Json
from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.gateway import multipart, schema
from tpuctl.sim.gateway.discovery import Document, Method
from tpuctl.sim.wire import Request


def read_call(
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
        data_type = parts[1].headers.get("content-type", "")
        raw, media = parts[0].body, parts[1].body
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
    if "destinationObject" in variables:
        return f"gs://{variables['destinationBucket']}/{variables['destinationObject']}"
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
        new = query.get("nodeId") or query.get("queuedResourceId") or query.get("secretId")
    if names[:2] == ["projects", PROJECT_NUMBER]:
        names[1] = PROJECT
    return "/".join([*names, new] if new else names)
