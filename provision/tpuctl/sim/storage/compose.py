"""`objects.compose`, which joins the parts of a parallel upload."""

from dataclasses import replace

from tpuctl.sim.core.call import Call, Handler, Json
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.storage.objects import find
from tpuctl.sim.storage.store import Blob, Store
from tpuctl.sim.storage.uploads import Uploads, as_upload

_MAX_SOURCES = 32


class Compose:
    def __init__(self, store: Store, uploads: Uploads) -> None:
        self._store = store
        self._uploads = uploads

    def handlers(self) -> dict[str, Handler]:
        return {"objects.compose": self._compose}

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
        sources = [self._source(call, each) for each in requested]
        if len({source.body["storageClass"] for source in sources}) > 1:
            raise ApiError(400, "All source objects must have the same storage class.")
        deleting = bool(call.body.get("deleteSourceObjects"))
        bucket = self._store.open(call, "storage.objects.delete" if deleting else None)
        # gcloud sends the first part's checksums here, so Google cannot be checking them.
        settings = {**(call.body.get("destination") or {}), "md5Hash": None, "crc32c": None}
        body = {"storageClass": sources[0].body["storageClass"]} | settings
        upload = as_upload(call, body, b"".join(source.data for source in sources))
        count = sum(source.body.get("componentCount", 1) for source in sources)
        made = self._uploads.commit(upload, "", components=count)
        for part in sorted({each["name"] for each in requested} - {name} if deleting else ()):
            del bucket.objects[part]
            self._store.cloud.record_call(call, "deleted", f"gs://{bucket.name}/{part}")
        return made

    def _source(self, call: Call, requested: Json) -> Blob:
        if not requested.get("name"):
            raise ApiError(400, "Required parameter: sourceObjects.name", "required")
        query = {"generation": requested.get("generation")}
        if (match := requested.get("objectPreconditions", {}).get("ifGenerationMatch")) is not None:
            query["ifGenerationMatch"] = int(match)
        read = replace(call, path={**call.path, "object": requested["name"]}, query=query)
        return find(read, self._store.open(read, "storage.objects.get"))
