import base64
import json

import google_crc32c
import pytest

from tpuctl.agent.gcp.http import Reply, Unreachable
from tpuctl.agent.run.secrets import SecretError, fetch
from tpuctl.protocol.endpoints import Endpoints

VERSIONS = {"HF_TOKEN": "projects/12/secrets/hf-token/versions/3"}
ENDPOINTS = Endpoints("", "", "", secretmanager="http://127.0.0.1:1")


def holding(value, crc=None):
    payload = {
        "data": base64.b64encode(value).decode(),
        "dataCrc32c": str(crc or google_crc32c.value(value)),
    }
    return Reply(200, {}, json.dumps({"payload": payload}).encode())


class Google:
    """Both the API and the clock. It gives one answer until a time, and then another."""

    def __init__(self, first, until=float("inf"), then=None):
        self.now, self.said = 0.0, []
        self._answer = lambda: first if self.now < until else then

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def call(self, method, url):
        assert (method, url) == ("GET", f"http://127.0.0.1:1/v1/{VERSIONS['HF_TOKEN']}:access")
        if isinstance(answer := self._answer(), int):
            raise Unreachable(f"{answer}: no", answer)
        return answer

    def fetch(self, cancelled=lambda: False, endpoints=ENDPOINTS):
        return fetch(self, endpoints, VERSIONS, self, cancelled, self.said.append)


def test_a_value_arrives_byte_for_byte():
    value = bytes(range(1, 256)) + b"\n"

    assert Google(holding(value)).fetch()["HF_TOKEN"].encode(errors="surrogateescape") == value


@pytest.mark.parametrize(
    ("trouble", "seconds"),
    [(403, 420), (503, 1200), (0, 60), (holding(b"wrong", crc=1), 5), (Reply(200, {}, b"<"), 5)],
)
def test_a_new_grant_an_outage_and_a_damaged_answer_are_waited_out(trouble, seconds):
    google = Google(trouble, seconds, holding(b"right"))

    assert google.fetch() == {"HF_TOKEN": "right"}
    assert google.now <= seconds + 10
    assert len(google.said) == 1


@pytest.mark.parametrize(
    ("answer", "seconds", "remedy"),
    [
        (403, 480, "gcloud secrets add-iam-policy-binding hf-token --project 12"),
        (404, 0, "disabled or destroyed"),
        (400, 0, "disabled or destroyed"),
        (503, 1800, "Run the job again"),
        (holding(b"a\0b"), 0, "base64"),
    ],
)
def test_a_failure_names_the_variable_and_the_remedy(answer, seconds, remedy):
    google = Google(answer)

    with pytest.raises(SecretError, match=f"HF_TOKEN.*{remedy}"):
        google.fetch()
    assert seconds <= google.now <= seconds + 10


def test_a_cancel_ends_the_wait_within_a_second():
    google = Google(403)

    with pytest.raises(SecretError, match="stopped"):
        google.fetch(lambda: google.now >= 100)
    assert google.now == 100


def test_an_api_without_an_endpoint_is_not_called():
    with pytest.raises(SecretError, match="OVERRIDES_SECRETMANAGER"):
        Google(holding(b"value")).fetch(endpoints=Endpoints("", "", ""))
