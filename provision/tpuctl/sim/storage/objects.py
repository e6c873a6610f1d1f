"""Reading, listing and deleting objects."""

import gzip
import re
from collections.abc import Iterator, Mapping

from tpuctl.sim.core.call import Call, Handler, Json, omit_empty
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError, reject_unsimulated
from tpuctl.sim.core.paging import page_from
from tpuctl.sim.storage.content import working_on
from tpuctl.sim.storage.store import Blob, Bucket, Store, check_preconditions
from tpuctl.sim.wire import Response

_RANGE = re.compile(r"bytes=(?:([0-9]+)-([0-9]*)|-([0-9]+))")
_UNSIMULATED = ("matchGlob", "filter", "softDeleted", "includeTrailingDelimiter")


class Objects:
    def __init__(self, store: Store) -> None:
        self._store = store

    def handlers(self) -> dict[str, Handler]:
        return {
            "objects.get": self._get,
            "objects.list": self._list,
            "objects.delete": self._delete,
        }

    def _get(self, call: Call) -> Json | Response:
        blob = find(call, self._store.open(call, "storage.objects.get"))
        if call.query.get("alt") == "media":
            return _download(self._store.cloud, blob, call.request.headers)
        return blob.body

    def _delete(self, call: Call) -> Response:
        bucket = self._store.open(call, "storage.objects.delete")
        bucket.remove(find(call, bucket).body["name"])
        self._store.cloud.record_call(call, "deleted")
        return Response(204)

    def _list(self, call: Call) -> Json:
        bucket, query = self._store.open(call, "storage.objects.list"), call.query
        reject_unsimulated("listing objects", query, _UNSIMULATED)
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        start, end = query.get("startOffset", ""), query.get("endOffset")
        folders = set()

        def keys_from(first: str) -> Iterator[str]:
            for name in bucket.names_from(max(prefix, start, first)):
                if not name.startswith(prefix) or (end and name >= end):
                    return
                if not delimiter or (cut := name.find(delimiter, len(prefix))) < 0:
                    yield name
                elif (folder := name[: cut + len(delimiter)]) not in folders:
                    folders.add(folder)
                    yield folder

        keys, token = page_from(self._store.cloud, call, keys_from, 1000)
        return omit_empty(
            {
                "kind": "storage#objects",
                "items": [bucket.objects[key].body for key in keys if key not in folders],
                "prefixes": [key for key in keys if key in folders],
                "nextPageToken": token,
            }
        )


def find(call: Call, bucket: Bucket) -> Blob:
    name = call.path["object"]
    blob, generation = bucket.objects.get(name), call.query.get("generation")
    if blob is None or (generation and str(generation) != blob.body["generation"]):
        raise ApiError(404, f"No such object: {bucket.name}/{name}")
    check_preconditions(call, blob.body)
    return blob


def _download(cloud: Cloud, blob: Blob, asked: Mapping[str, str]) -> Response:
    body, size = blob.body, blob.content.size
    md5 = f",md5={body['md5Hash']}" if "md5Hash" in body else ""
    headers = {
        "Content-Type": body["contentType"],
        "ETag": body["etag"],
        "X-Goog-Generation": body["generation"],
        "X-Goog-Metageneration": body["metageneration"],
        "X-Goog-Hash": f"crc32c={body['crc32c']}{md5}",
        "X-Goog-Storage-Class": body["storageClass"],
        "X-Goog-Stored-Content-Length": body["size"],
        "X-Goog-Stored-Content-Encoding": body.get("contentEncoding", "identity"),
    }
    if "contentEncoding" in body:
        transcodes = "no-transform" not in body.get("cacheControl", "")
        if transcodes and "gzip" not in asked.get("accept-encoding", ""):
            # Google then ignores a range, and says nothing of that.
            return Response(200, headers, gzip.decompress(blob.content.read(0, size)))
        headers["Content-Encoding"] = "gzip"
    first, last = 0, size - 1
    if requested := _RANGE.fullmatch(asked.get("range", "")):
        first = max(size - int(requested[3]), 0) if requested[3] else int(requested[1])
        last = min(int(requested[2] or size), last)
        if first > last:
            raise ApiError(416, "The requested range cannot be satisfied.")
        headers["Content-Range"] = f"bytes {first}-{last}/{size}"
    with working_on(cloud, last - first):
        return Response(206 if requested else 200, headers, blob.content.read(first, last + 1))
