"""Hands the Google clients' requests straight to a simulator.

The clients still build every request and parse every reply. Only the socket and the bookkeeping of
`requests` are skipped, which cost far more than the simulator. The end-to-end tests keep them.
"""

import io
from urllib.parse import urlencode, urlsplit

import requests
from requests.structures import CaseInsensitiveDict

from tpuctl.sim.faults import NoReply
from tpuctl.sim.wire import Request

ORIGIN = "127.0.0.1:9"
"""A closed port, so a request that misses the shortcut fails."""


class Raw(io.BytesIO):
    """As much of urllib3's response as the storage client touches."""

    _decoder = None

    def __init__(self, body, headers):
        super().__init__(body)
        self.headers = headers


def through(serve):
    """A stand-in for `requests.Session.request`."""

    def request(session, method, url, params=None, data=None, headers=None, **options):
        assert options.get("timeout"), f"{method} {url} has no timeout"
        parts = urlsplit(url)
        assert parts.netloc == ORIGIN
        query = "&".join(filter(None, (parts.query, urlencode(params or [], doseq=True))))
        named = {"host": ORIGIN, **{name.lower(): str(value) for name, value in headers.items()}}
        body = data.encode() if isinstance(data, str) else data or b""
        try:
            answer = serve(
                Request(method.upper(), f"{parts.path}?{query}".rstrip("?"), named, body)
            )
        except NoReply as error:
            raise requests.ConnectionError("no reply") from error
        response = requests.Response()
        response.status_code, response.url, response.encoding = answer.status, url, "utf-8"
        length = {"content-length": str(len(answer.body))}
        response.headers = CaseInsensitiveDict({**answer.headers, **length})
        response.raw = Raw(answer.body, response.headers)
        response.request = requests.PreparedRequest()
        response.request.method, response.request.url = method.upper(), url
        return response

    return request
