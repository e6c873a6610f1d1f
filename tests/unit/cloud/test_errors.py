"""refusals.jsonl holds errors as Google's documents and users report them, and what we expect."""

import json
from pathlib import Path

import pytest

from tpuctl import errors
from tpuctl.cloud.api_error import ApiError
from tpuctl.cloud.auth.credentials import Login, Token
from tpuctl.cloud.client import Cloud
from tpuctl.cloud.errors import translate
from tpuctl.protocol.bucket.store import Location, PreconditionFailed
from tpuctl.protocol.endpoints import Endpoints

LINES = Path(__file__).with_name("refusals.jsonl").read_text().splitlines()
SAMPLES = [json.loads(line) for line in LINES]


def as_reply(sample):
    status, reason, message = sample.get("status", 400), sample.get("reason"), sample["message"]
    error = {"code": status, "message": message}
    if "details" in sample:
        error["details"] = sample["details"]
    elif reason == "QuotaFailure":
        kind = "type.googleapis.com/google.rpc.QuotaFailure"
        error["details"] = [{"@type": kind, "violations": [{"description": message}]}]
    elif reason and reason.isupper():
        error["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason}]
    elif sample["api"] != "tpu":
        error["errors"] = [{"message": message, "domain": "global", "reason": reason or "invalid"}]
    return status, {"error": error}


def as_operation(sample):
    if sample["api"] == "tpu":
        error = {"code": sample.get("grpc", 2), "message": sample["message"]}
        return {"name": "op", "done": True, "error": error}
    error = {"errors": [{"code": sample["reason"], "message": sample["message"]}]}
    status = {"httpErrorStatusCode": sample["status"]} if "status" in sample else {}
    return {"name": "op", "status": "DONE", "error": error, **status}


def classify(api, status, message, *reasons, action="create TPU bert", in_operation=False):
    failure = ApiError(
        api, status, message, reasons, in_operation, in_operation and "create" in action
    )
    return translate(failure, action, project="my-project", account="me@example.com")


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda s: f"{s['api']}: {s['message'][:50]}")
def test_each_known_refusal_becomes_the_right_error(cloud, script, spec, sample):
    api = getattr(cloud, sample["api"])
    if sample["place"] == "operation":
        script.answer(as_operation(sample))
        verb = sample.get("verb", "create")
        operation = api.operation("us-central1-b", "op", f"{verb} bert", creating=verb == "create")
        assert operation.done
        error = operation.error
    else:
        script.answer(as_reply(sample))
        with pytest.raises(errors.TpuctlError) as raised:
            if sample["api"] == "storage":
                api.create("shelf", "us-central1", {})
            else:
                api.creation(spec(sample["api"]))()
        error = raised.value

    assert (type(error).__name__, error.exit_code) == (sample["error"], sample["exit_code"])
    assert error.cause.strip() and error.remedy.strip()
    assert sample.get("says", "") in str(error)
    assert "EID" not in str(error)
    if sample.get("status") != 401:  # The clients try a 401 again, with a new token.
        assert (len(script.seen) > 1) == (sample["error"] == "RateLimited")


@pytest.mark.parametrize("message", ["Quota limit 'CreatesPerMinute' exceeded", "9 per minute"])
def test_a_quota_by_the_minute_is_a_rate_limit(message):
    assert type(classify("tpu", 429, message, "QuotaFailure")) is errors.RateLimited


def test_a_quota_named_only_in_an_operations_details_is_found(cloud, script):
    violation = {"description": "Quota 'PodPerRegion' exhausted. Limit 32 in region europe-west4"}
    details = [{"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]}]
    script.answer({"done": True, "error": {"code": 8, "message": "Exhausted.", "details": details}})

    error = cloud.tpu.operation("z", "op", "create TPU bert", creating=True).error

    assert type(error) is errors.RegionQuotaExceeded
    assert "PodPerRegion" in error.cause


@pytest.mark.parametrize("name", ["quota-exceeded", "perminute", "actas", "rate limit.txt"])
def test_a_users_name_in_a_404_does_not_change_its_meaning(name):
    assert type(classify("storage", 404, f"No such object: b/{name}")) is errors.NotFound


def test_a_server_error_stays_unclear_whatever_it_says():
    assert type(classify("tpu", 503, "backend rate limit, quota exceeded")) is errors.Unavailable


def test_a_stock_out_is_known_in_a_call_too():
    assert type(classify("compute", 503, "", "ZONE_RESOURCE_POOL_EXHAUSTED")) is errors.NoCapacity
    assert type(classify("tpu", 429, "There is no more capacity in the zone")) is errors.NoCapacity


def test_a_failed_delete_is_not_called_a_stock_out():
    error = classify("tpu", 500, "an internal error", action="delete TPU bert", in_operation=True)

    assert type(error) is errors.Unavailable


def test_an_error_with_no_message_still_has_a_cause():
    assert classify("tpu", None, "", in_operation=True).cause


@pytest.mark.parametrize("body", [b"", b"[]", b"null", b'{"error": "x"}', b"\xff", b'{"error":{}}'])
def test_a_body_of_any_shape_keeps_its_status(body):
    assert ApiError.from_response("tpu", 403, body).status == 403


def test_a_download_refused_in_bare_text_is_understood(cloud, script):
    script.answer((403, "The billing account for the owning project is disabled in state closed"))

    with pytest.raises(errors.BillingDisabled):
        cloud.storage.store(Location("shelf")).read("a")


def test_a_failure_to_enable_an_api_is_not_blamed_on_the_tpu_api(script, clock):
    script.answer({"name": "operations/1"}, {"done": True, "error": {"code": 7, "message": "No."}})
    endpoints = Endpoints(*[script.url] * 3, serviceusage=script.url)
    cloud = Cloud("my-project", Login(Token(lambda: "token"), None), endpoints, clock)

    with pytest.raises(errors.PermissionDenied) as raised:
        cloud.setup.services.enable(["tpu.googleapis.com"], until=clock.time() + 60)

    assert "roles/tpu.admin" not in raised.value.remedy


def test_a_failed_precondition_is_stale(cloud, script):
    message = "At least one of the pre-conditions you specified did not hold."
    script.answer(as_reply({"api": "storage", "status": 412, "message": message}))

    with pytest.raises(PreconditionFailed):
        cloud.storage.store(Location("shelf")).delete("a", expect=1)
