"""Points a job's Cloud Storage clients at the simulator, and keeps them away from Google."""

import contextlib
import http.client
import json
from collections.abc import Callable
from urllib.parse import urlsplit

from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.faults import NoReply
from tpuctl.sim.server import is_for_loopback
from tpuctl.sim.wire import Request, Response

_TOKEN = Request(
    "GET",
    "/computeMetadata/v1/instance/service-accounts/default/token",
    {"metadata-flavor": "Google"},
)
_HOP_BY_HOP_HEADERS = ("connection", "content-length", "expect", "host", "transfer-encoding")


def client_variables(url: str) -> dict[str, str]:
    """`url` is that of the host's `StorageProxy`."""
    return {
        # google-cloud-storage and gcsfs.
        "STORAGE_EMULATOR_HOST": url,
        "TENSORSTORE_GCS_HTTP_URL": url,
        # The simulator has no gRPC. The first two choose HTTP, and the proxy refuses the rest.
        "TENSORSTORE_GCS_BACKEND": "gcs",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "grpc_proxy": url,
        "no_grpc_proxy": "localhost,127.0.0.0/8,::1",
        # TensorFlow has Google's address compiled in. So etils is to use gcsfs instead, and
        # TensorFlow's own throttle, given no tokens, refuses each request before it is sent.
        "EPATH_USE_TF": "0",
        "GCS_THROTTLE_TOKEN_RATE": "0",
        "GCS_INITIAL_TOKENS": "0",
        "GCS_RETRY_CONFIG_MAX_RETRIES": "0",
    }


class StorageProxy:
    """Passes requests to the simulator, adding the machine's token to those that have none.

    On a real host google-cloud-storage logs in as the machine, but with an emulator it does not.
    """

    def __init__(self, simulator_url: str, metadata: Callable[[Request], Response]) -> None:
        self._url = simulator_url
        self._metadata = metadata

    def handle(self, request: Request) -> Response:
        # Any web page can post to loopback, and must not get to write what the hosts run.
        if "origin" in request.headers or not is_for_loopback(request):
            return ApiError(403, "A simulated host does not serve web pages.").response("storage")
        headers = {k: v for k, v in request.headers.items() if k not in _HOP_BY_HOP_HEADERS}
        if "authorization" not in headers and (token := self._metadata(_TOKEN)).status == 200:
            headers["authorization"] = f"Bearer {json.loads(token.body)['access_token']}"
        try:
            with contextlib.closing(http.client.HTTPConnection(urlsplit(self._url).netloc)) as link:
                link.request(request.method, request.target, request.body, headers)
                reply = link.getresponse()
                body = reply.read()
        except (OSError, http.client.HTTPException) as error:
            raise NoReply(str(error)) from error
        if "x-goog-generation" not in reply.headers:
            # Not an object's content. Clients follow its mediaLink, which must lead back here.
            here = f"http://{request.headers['host']}"
            body = body.replace(f"{self._url}/download/".encode(), f"{here}/download/".encode())
        kept = {k: v for k, v in reply.getheaders() if k.lower() not in _HOP_BY_HOP_HEADERS}
        return Response(reply.status, kept, body)
