"""`objects.insert`: simple, multipart and resumable uploads."""

import re
from dataclasses import dataclass, replace
from urllib.parse import quote, urlencode

from tpuctl.sim.core.call import Call, Handler, Json, omit_empty, timestamp
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.iam.auth import denied
from tpuctl.sim.storage.content import EMPTY, Content, working_on
from tpuctl.sim.storage.store import (
    WRITE_INTERVAL,
    Blob,
    Bucket,
    Store,
    check_preconditions,
    etag,
    merged,
)
from tpuctl.sim.wire import Response

_CONTENT_RANGE = re.compile(r"bytes (?:\*|([0-9]+)-(-?[0-9]+))/(\*|[0-9]+)")
_CHUNK_MULTIPLE = 256 * 1024
_NAME_BYTES = 1024
_METADATA_BYTES = 8 * 1024
KEPT_AS_SENT = ("metadata", "cacheControl", "contentDisposition", "contentLanguage", "customTime")


@dataclass
class _Session:
    opening: Call
    received: Content = EMPTY
    result: Json | None = None


class Uploads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cloud = store.cloud
        self._sessions: dict[str, _Session] = {}

    def handlers(self) -> dict[str, Handler]:
        return {"objects.insert": self._insert}

    def _insert(self, call: Call) -> Json | Response:
        if "uploadId" in call.query:
            return self._continue(call)
        if call.query.get("uploadType") != "resumable":
            with working_on(self._cloud, len(call.media)):
                content = EMPTY.extended(call.media)
            return self.commit(call, content, call.request.headers.get("x-goog-hash", ""))
        self.validate(call)
        session = self._cloud.random_hex(40)
        self._store.iam.upload_owners[session] = call.caller
        self._sessions[session] = _Session(call)
        query = urlencode({"uploadType": "resumable", "name": _name(call), "upload_id": session})
        url = f"{self._cloud.base_url}/upload/storage/v1/b/{call.path['bucket']}/o?{query}"
        return Response(200, {"Location": url})

    def _continue(self, call: Call) -> Json | Response:
        session, headers = self._sessions.get(call.query["uploadId"]), call.request.headers
        if session is None:
            raise ApiError(404, "No such upload.")
        if call.request.method == "DELETE":
            del self._sessions[call.query["uploadId"]]
            return Response(499)
        if session.result is not None:
            return session.result
        before, size = session.received, len(call.media)
        span = headers.get("content-range", f"bytes 0-{size - 1}/{size}")
        first, total = _place(span, size, before.size)
        with working_on(self._cloud, size):
            # Bytes that were sent before are ignored, so a chunk can safely be repeated.
            after = before.extended(call.media[before.size - first :])
        if session.received is not before:
            # A repeat of this request overtook it.
            return self._continue(call)
        session.received = after
        if after.size != total:
            return Response(308, {"Range": f"bytes=0-{after.size - 1}"} if after.size else {})
        session.result = self.commit(session.opening, after, headers.get("x-goog-hash", ""))
        # Otherwise the bytes would outlive the object.
        session.received = replace(EMPTY)
        return session.result

    def validate(self, call: Call) -> Bucket:
        bucket, name = self._store.open(call, "storage.objects.create"), _name(call)
        if not name:
            raise ApiError(400, "Required parameter: name", "required")
        if name in (".", "..") or re.search(r"[\r\n]", name) or len(name.encode()) > _NAME_BYTES:
            raise ApiError(400, "The specified object name is not valid.")
        custom = call.body.get("metadata") or {}
        size = sum(len(f"{key}{text or ''}".encode()) for key, text in custom.items())
        if size > _METADATA_BYTES:
            raise ApiError(400, f"Custom metadata is larger than {_METADATA_BYTES} bytes.")
        if _encoding(call) not in (None, "gzip"):
            raise not_simulated("content encodings other than gzip")
        if bucket.uniform and (call.body.get("acl") or "predefinedAcl" in call.query):
            message = "Cannot insert legacy ACL for an object when uniform bucket-level access"
            raise ApiError(400, f"{message} is enabled.")
        existing = bucket.objects.get(name)
        check_preconditions(call, existing.body if existing else None)
        if existing and not self._store.allows(call, bucket, "storage.objects.delete"):
            raise denied(call, "storage.objects.delete")
        return bucket

    def commit(
        self, call: Call, content: Content, hash_header: str = "", *, components: int = 0
    ) -> Json:
        bucket, name, now = self.validate(call), _name(call), self._cloud.now
        sums = content.checksums
        _verify(sums, call.body, hash_header)
        if now - bucket.written.get(name, float("-inf")) < WRITE_INTERVAL:
            raise ApiError(
                429,
                f"The object {bucket.name}/{name} exceeded the rate limit for object mutation "
                "operations (create, update, and delete). Please reduce your request rate.",
            )
        base, generation = self._cloud.base_url, self._store.next_generation()
        path = f"storage/v1/b/{bucket.name}/o/{quote(name, safe='')}"
        content_type = call.body.get("contentType") or call.request.headers.get("content-type")
        body = {
            "kind": "storage#object",
            "id": f"{bucket.name}/{name}/{generation}",
            "selfLink": f"{base}/{path}",
            "mediaLink": f"{base}/download/{path}?generation={generation}&alt=media",
            "name": name,
            "bucket": bucket.name,
            "generation": str(generation),
            "metageneration": "1",
            "contentType": content_type or "application/octet-stream",
            "storageClass": call.body.get("storageClass") or bucket.body["storageClass"],
            "size": str(content.size),
            "etag": etag(generation),
            **dict.fromkeys(("timeCreated", "updated"), timestamp(now)),
            **sums,
            **omit_empty({"contentEncoding": _encoding(call)}),
            **omit_empty(merged({}, {key: call.body.get(key) for key in KEPT_AS_SENT})),
        }
        if components:
            body["componentCount"] = components
        self._cloud.record_call(call, "updated" if name in bucket.objects else "created")
        bucket.put(name, Blob(body, content))
        bucket.written[name] = now
        return body


def _name(call: Call) -> str:
    return str(call.query.get("name") or call.body.get("name") or "")


def _encoding(call: Call) -> str | None:
    return call.query.get("contentEncoding") or call.body.get("contentEncoding") or None


def _place(content_range: str, size: int, received: int) -> tuple[int, int | None]:
    """Return where a chunk of this size starts, and the size of the whole if that is known."""
    span = _CONTENT_RANGE.fullmatch(content_range)
    if span is None or (int(span[2]) - int(span[1]) + 1 if span[1] else 0) != size:
        raise ApiError(400, f"Failed to parse Content-Range header: {content_range}")
    first, total = int(span[1] or 0), None if span[3] == "*" else int(span[3])
    end = first + size
    if first > received or (total is not None and max(end, received) > total):
        raise ApiError(400, f"Content-Range {content_range} does not follow what was received.")
    if end != total and size % _CHUNK_MULTIPLE:
        raise ApiError(400, f"Every chunk but the last must be a multiple of {_CHUNK_MULTIPLE}.")
    return first, total


def _verify(sums: dict[str, str], body: Json, hash_header: str) -> None:
    in_header = dict(re.findall(r"(\w+)=([^,\s]+)", hash_header))
    for key, short in (("md5Hash", "md5"), ("crc32c", "crc32c")):
        for claimed in (body.get(key), in_header.get(short)):
            if claimed and key in sums and claimed != sums[key]:
                title = short.upper()
                message = f'Provided {title} "{claimed}" doesn\'t match calculated {title}'
                raise ApiError(400, f'{message} "{sums[key]}".')
