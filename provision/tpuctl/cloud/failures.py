"""Reads the several shapes in which Google reports an error."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_HTTP_OF_GRPC = {
    **{1: 499, 2: 500, 3: 400, 4: 504, 5: 404, 6: 409, 7: 403, 8: 429},
    **{9: 400, 10: 409, 11: 400, 12: 501, 13: 500, 14: 503, 15: 500, 16: 401},
}


@dataclass(frozen=True)
class Failure:
    """An error as Google sent it, from a call or from a finished operation."""

    api: str
    status: int | None
    message: str
    reasons: tuple[str, ...] = ()
    in_operation: bool = False

    @classmethod
    def of_reply(cls, api: str, status: int, body: bytes) -> "Failure":
        try:
            error = json.loads(body)["error"]
            items = (*error.get("details", ()), *error.get("errors", ()))
            return cls(api, status, _with_violations(error["message"], items), _reasons(items))
        except (ValueError, KeyError, TypeError, AttributeError):
            page = body[:20_000].decode(errors="replace")
        words = re.sub(r"(?s)<(style|script).*?</\1>|<[^>]*>", " ", page).split()
        # Only Cloud Storage, on downloads, refuses in bare text. Any other 404 is from a proxy or
        # a wrong address, and says nothing of the resource.
        stray = status == 404 and (api != "storage" or page.lstrip().startswith("<"))
        return cls(api, 502 if stray else status, f"HTTP {status} {' '.join(words)[:400]}".strip())

    @classmethod
    def of_tpu_operation(cls, operation: Mapping[str, Any]) -> "Failure":
        error = operation["error"]
        items = error.get("details", ())
        message = _with_violations(error.get("message", ""), items)
        status = _HTTP_OF_GRPC.get(error.get("code"))
        return cls("tpu", status, message, _reasons(items), in_operation=True)

    @classmethod
    def of_compute_operation(cls, operation: Mapping[str, Any]) -> "Failure":
        items = operation["error"].get("errors", ())
        message = " ".join(item.get("message", "") for item in items)
        status = operation.get("httpErrorStatusCode")
        return cls("compute", status, message, _reasons(items), in_operation=True)


def _reasons(items: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
    names = (i.get("reason") or i.get("code") or i.get("@type", "").split(".")[-1] for i in items)
    return tuple(str(name) for name in names if name)


def _with_violations(message: str, items: Sequence[Mapping[str, Any]]) -> str:
    """Some quota errors name the quota only in their details."""
    violations = (v.get("description", "") for item in items for v in item.get("violations", ()))
    named = re.search("Quota (limit )?'", message)
    return message if named else " ".join((message, *violations)).strip()
