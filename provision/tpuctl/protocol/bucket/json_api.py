"""The parts of Cloud Storage's JSON API that the agent's client and the CLI's client share."""

import base64
import hashlib
import json
import secrets
from collections.abc import Mapping
from typing import Any

from tpuctl.protocol.bucket.store import RECORD_METADATA_KEY, Entry

LIST_FIELDS = "items(name,size,generation,metadata,crc32c),nextPageToken"


def multipart(
    name: str, data: bytes, note: str, kind: str | None = None
) -> tuple[bytes, dict[str, str]]:
    """The body and headers of an upload, which Google refuses if it arrives damaged."""
    md5 = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
    resource: dict[str, Any] = {"name": name, "md5Hash": md5}
    if note:
        resource["metadata"] = {RECORD_METADATA_KEY: note}
    kind = kind or ("application/json" if name.endswith(".json") else "application/octet-stream")
    boundary = secrets.token_hex(16)
    head = (
        f"--{boundary}\r\nContent-Type: application/json\r\n\r\n{json.dumps(resource)}\r\n"
        f"--{boundary}\r\nContent-Type: {kind}\r\n\r\n"
    )
    body = b"".join((head.encode(), data, f"\r\n--{boundary}--".encode()))
    return body, {"Content-Type": f"multipart/related; boundary={boundary}"}


def entries_of(page: Mapping[str, Any], root: str) -> list[Entry]:
    return [
        Entry(
            item["name"][len(root) :],
            int(item["size"]),
            int(item["generation"]),
            item.get("metadata", {}).get(RECORD_METADATA_KEY, ""),
            item.get("crc32c", ""),
        )
        for item in page.get("items", ())
    ]
