"""Parses the several formats in which Google reports an error."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_HTTP_OF_GRPC = {
    **{1: 499, 2: 500, 3: 400, 4: 504, 5: 404, 6: 409, 7: 403, 8: 429},
    **{9: 400, 10: 409, 11: 400, 12: 501, 13: 500, 14: 503, 15: 500, 16: 401},
}


@dataclass(eq=False)
class ApiError(Exception):
    """An error as Google sent it. It is the `__cause__` of the error that it is translated to."""

    api: str
    status: int | None
    message: str
    reasons: tuple[str, ...] = ()
    in_operation: bool = False
    creating: bool = False
    """It ended an operation that was to create something."""

    def __str__(self) -> str:
        return f"{self.api} API, status {self.status}: {self.message}"

    @classmethod
    def from_response(cls, api: str, status: int, body: bytes) -> "ApiError":
        try:
            error = json.loads(body)["error"]
            items = (*error.get("details", ()), *error.get("errors", ()))
            return cls(api, status, _with_violations(error["message"], items), _reasons(items))
        except (ValueError, KeyError, TypeError, AttributeError):
            page = body[:20_000].decode(errors="replace")
        words = re.sub(r"(?s)<(style|script).*?</\1>|<[^>]*>", " ", page).split()
        # Only Cloud Storage downloads fail in plain text. Any other such 404 is from a proxy or
        # a wrong address, and says nothing about the resource.
        proxied = status == 404 and (api != "storage" or page.lstrip().startswith("<"))
        return cls(
            api, 502 if proxied else status, f"HTTP {status} {' '.join(words)[:400]}".strip()
        )

    @classmethod
    def from_operation(
        cls, api: str, operation: Mapping[str, Any], *, creating: bool
    ) -> "ApiError":
        error = operation["error"]
        if api == "compute":
            items = error.get("errors", ())
            message = " ".join(item.get("message", "") for item in items)
            status = operation.get("httpErrorStatusCode")
        else:
            items = error.get("details", ())
            message = _with_violations(error.get("message", ""), items)
            status = _HTTP_OF_GRPC.get(error.get("code"))
        return cls(api, status, message, _reasons(items), in_operation=True, creating=creating)


def google_status(error: Exception) -> int | None:
    """The HTTP status that one of our errors was translated from, if any."""
    return error.__cause__.status if isinstance(error.__cause__, ApiError) else None


def google_message(error: Exception) -> str:
    """Google's own words, for what it reports in no other way."""
    return error.__cause__.message if isinstance(error.__cause__, ApiError) else ""


def _reasons(items: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
    names = (i.get("reason") or i.get("code") or i.get("@type", "").split(".")[-1] for i in items)
    return tuple(str(name) for name in names if name)


def _with_violations(message: str, items: Sequence[Mapping[str, Any]]) -> str:
    """Some quota errors name the quota only in their details."""
    violations = (v.get("description", "") for item in items for v in item.get("violations", ()))
    named = re.search("Quota (limit )?'", message)
    return message if named else " ".join((message, *violations)).strip()
