"""`objects.copy`, `rewrite`, and `compose`, which joins the parts of a parallel upload."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.storage.content import Content, working_on
from tpuctl.sim.storage.objects import find
from tpuctl.sim.storage.store import Blob, Store
from tpuctl.sim.storage.uploads import KEPT_AS_SENT, Uploads

_MAX_SOURCES = 32
_MIB = 1024 * 1024
_STEP = 8 * _MIB
"""Google copies for up to 30 seconds a call. This is small, so that tests reach a second call."""
_IGNORED_PARAMETERS = ("alt", "fields", "prettyPrint", "projection", "rewriteToken")
_INHERITED = ("contentType", "contentEncoding", *KEPT_AS_SENT)


@dataclass(frozen=True)
class _Rewrite:
    first: Call
    generation: str
    done: int


class Copies:
    def __init__(self, store: Store, uploads: Uploads) -> None:
        self._store = store
        self._uploads = uploads
        self._rewrites: dict[str, _Rewrite] = {}

    def handlers(self) -> dict[str, Handler]:
        return {
            "objects.copy": self._copy,
            "objects.rewrite": self._rewrite,
            "objects.compose": self._compose,
        }

    def _copy(self, call: Call) -> Json:
        source, upload, moves = self._validate(call)
        if moves and source.content.size > _STEP:
            raise ApiError(
                413,
                "Copy spanning locations and/or storage classes could not complete within 30 "
                "seconds. Please use the Rewrite method instead.",
                "uploadTooLarge",
            )
        return self._commit(source, upload)

    def _rewrite(self, call: Call) -> Json:
        earlier = self._earlier(call)
        if earlier:
            call = replace(earlier.first, caller=call.caller)
        step = call.query.get("maxBytesRewrittenPerCall", _STEP)
        if step <= 0 or step % _MIB:
            raise ApiError(400, f"maxBytesRewrittenPerCall must be a multiple of {_MIB}.")
        source, upload, moves = self._validate(call)
        size, generation = source.content.size, source.body["generation"]
        if earlier and earlier.generation != generation:
            raise ApiError(404, "The source object of this rewrite no longer exists.")
        done = min((earlier.done if earlier else 0) + min(step, _STEP), size) if moves else size
        progress = {
            "kind": "storage#rewriteResponse",
            "objectSize": str(size),
            "totalBytesRewritten": str(done),
            "done": done == size,
        }
        if done == size:
            return progress | {"resource": self._commit(source, upload)}
        token = self._store.cloud.random_hex(40)
        self._rewrites[token] = _Rewrite(call, generation, done)
        return progress | {"rewriteToken": token}

    def _compose(self, call: Call) -> Json:
        if "kmsKeyName" in call.query:
            raise not_simulated("customer-managed keys")
        requested, name = call.body.get("sourceObjects") or [], call.path["destinationObject"]
        if not requested:
            raise ApiError(400, "You must provide at least one source component.", "required")
        if len(requested) > _MAX_SOURCES:
            raise ApiError(
                400,
                f"The number of source components provided ({len(requested)}) exceeds the maximum "
                f"({_MAX_SOURCES})",
            )
        call = replace(call, path={**call.path, "bucket": call.path["destinationBucket"]})
        sources = [self._component(call, each) for each in requested]
        if len({source.body["storageClass"] for source in sources}) > 1:
            raise ApiError(400, "All source objects must have the same storage class.")
        deleting = bool(call.body.get("deleteSourceObjects"))
        bucket = self._store.open(call, "storage.objects.delete" if deleting else None)
        # gcloud sends the first part's checksums here, so Google cannot be checking them.
        settings = {**(call.body.get("destination") or {}), "md5Hash": None, "crc32c": None}
        body = {"storageClass": sources[0].body["storageClass"]} | settings
        parts = [source.content for source in sources]
        with working_on(self._store.cloud, sum(part.size for part in parts)):
            content = Content.composed(parts)
        count = sum(source.body.get("componentCount", 1) for source in sources)
        made = self._uploads.commit(_as_upload(call, body), content, components=count)
        spent = {each["name"] for each in requested} - {name} if deleting else set()
        for part in sorted(filter(bucket.objects.__contains__, spent)):
            bucket.remove(part)
            self._store.cloud.record_call(call, "deleted", f"gs://{bucket.name}/{part}")
        return made

    def _component(self, call: Call, requested: Json) -> Blob:
        if not requested.get("name"):
            raise ApiError(400, "Required parameter: sourceObjects.name", "required")
        query = {"generation": requested.get("generation")}
        if (match := requested.get("objectPreconditions", {}).get("ifGenerationMatch")) is not None:
            query["ifGenerationMatch"] = int(match)
        read = replace(call, path={**call.path, "object": requested["name"]}, query=query)
        return find(read, self._store.open(read, "storage.objects.get"))

    def _commit(self, source: Blob, upload: Call) -> Json:
        components = source.body.get("componentCount", 0)
        return self._uploads.commit(upload, source.content, components=components)

    def _earlier(self, call: Call) -> _Rewrite | None:
        if not (token := call.query.get("rewriteToken")):
            return None
        earlier = self._rewrites.get(token)
        if (
            earlier is None
            or call.path != earlier.first.path
            or call.body not in ({}, earlier.first.body)
            or any(
                name not in _IGNORED_PARAMETERS and earlier.first.query.get(name) != value
                for name, value in call.query.items()
            )
        ):
            raise ApiError(400, "The rewrite token is invalid, or belongs to another request.")
        return earlier

    def _validate(self, call: Call) -> tuple[Blob, Call, bool]:
        """Return the source, the upload that would copy it, and whether its bytes must move."""
        if "destinationKmsKeyName" in call.query:
            raise not_simulated("customer-managed keys")
        read = replace(
            call,
            path={"bucket": call.path["sourceBucket"], "object": call.path["sourceObject"]},
            query=_about_source(call.query),
        )
        origin = self._store.open(read, "storage.objects.get")
        source = find(read, origin)
        inherited = {key: source.body.get(key) for key in _INHERITED}
        upload = _as_upload(call, call.body or inherited)
        target = self._uploads.validate(upload).body
        place = (target["location"], call.body.get("storageClass") or target["storageClass"])
        return source, upload, place != (origin.body["location"], source.body["storageClass"])


def _as_upload(call: Call, body: Json) -> Call:
    """The upload that writes the destination of a copy, a rewrite or a compose."""
    query = {**call.query, "name": call.path["destinationObject"]}
    if "destinationPredefinedAcl" in query:
        query["predefinedAcl"] = query["destinationPredefinedAcl"]
    path = {"bucket": call.path["destinationBucket"]}
    # The request's own content type is that of its JSON, not of the object.
    request = replace(call.request, headers={})
    return replace(call, path=path, query=query, body=body, request=request)


def _about_source(query: Mapping[str, Any]) -> Json:
    """The source's preconditions, under the names that a plain read gives them."""
    plain = {name.replace("Source", ""): query[name] for name in query if "ifSource" in name}
    return plain | {"generation": query.get("sourceGeneration")}
