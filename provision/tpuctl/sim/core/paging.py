"""Page tokens. They name the last item served, so a list that changes skips nothing."""

import base64
from collections.abc import Iterable, Mapping
from itertools import islice

from tpuctl.sim.core.call import Call, Json, sparse
from tpuctl.sim.core.cloud import World
from tpuctl.sim.core.errors import ApiError

_MARK = "after:"


def paged(world: World, call: Call, field: str, items: Mapping[str, Json], most: int) -> Json:
    """A list response: one page of `items`, in the order of their keys, under `field`."""
    keys, token = page(world, call, items, most)
    return sparse({field: [items[key] for key in keys], "nextPageToken": token})


def page(world: World, call: Call, keys: Iterable[str], most: int) -> tuple[list[str], str | None]:
    """Return the keys on the page that the call asks for, and the next page's token."""
    asked = call.query.get("pageSize") or call.query.get("maxResults") or most
    if asked < 0:
        raise ApiError(400, f"Invalid page size: {asked}.")
    size = min(asked, most, world.page_size or most)
    start = _decode(call.query.get("pageToken", ""))
    found = list(islice((key for key in sorted(keys) if key > start), size + 1))
    if len(found) <= size:
        return found, None
    return found[:size], base64.urlsafe_b64encode(f"{_MARK}{found[size - 1]}".encode()).decode()


def _decode(token: str) -> str:
    try:
        text = base64.urlsafe_b64decode(token).decode()
    except ValueError:
        text = ""
    if token and not text.startswith(_MARK):
        raise ApiError(400, "Invalid page token.")
    return text.removeprefix(_MARK)
