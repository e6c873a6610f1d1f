"""Google's time, learned from the `Date` of its replies, since a laptop's clock may be hours off.

Hosts take their time from Google too. So a time that one writes and the other reads, as in a limit
or a lease, means the same to both.
"""

from email.utils import parsedate_to_datetime

import requests

from tpuctl.protocol.clock import Clock

# A `Date` has whole seconds, and a clock that is right should not be made worse by it.
_TOLERANCE_SECONDS = 2.0


class GoogleClock:
    """Until the first reply it is the local clock."""

    def __init__(self, local: Clock) -> None:
        self.local = local
        self._offset = 0.0

    def time(self) -> float:
        return self.local.time() + self._offset

    def sleep(self, seconds: float, /) -> None:
        self.local.sleep(seconds)

    def observe(self, reply: requests.Response, sent_at: float) -> None:
        """`sent_at` is when its request left, by the local clock."""
        if (date := _date(reply)) is None:
            return
        # The reply was dated at some moment between the request's leaving and now.
        low, high = date - self.local.time(), date + 1 - sent_at
        if not low - _TOLERANCE_SECONDS <= self._offset <= high + _TOLERANCE_SECONDS:
            self._offset = low + 0.5


def _date(reply: requests.Response) -> float | None:
    # A cached reply has an old date, and these errors may be a proxy's own.
    if "age" in reply.headers or reply.status_code == 407 or reply.status_code >= 500:
        return None
    try:
        date = parsedate_to_datetime(reply.headers.get("date", ""))
    except (ValueError, OverflowError):
        return None
    return date.timestamp() if date.tzinfo else None
