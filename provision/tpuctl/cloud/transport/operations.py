"""Reads and polls long-running operations, for every API."""

from tpuctl.cloud.api_error import ApiError
from tpuctl.cloud.models import Operation
from tpuctl.cloud.transport.json_api import Json, JsonApi


def read(api: JsonApi, action: str, path: str, *, creating: bool = False) -> Operation:
    found = api.find(action, path)
    # Google forgets operations some time after they end.
    return Operation(done=True) if found is None else _parse(api, action, found, creating)


def wait(
    api: JsonApi, action: str, path: str, started: Json, timeout: float = 300, interval: float = 0.5
) -> bool:
    """Return whether it ended in time, or raise its error. `started` is its first state."""
    clock, operation = api.call.clock, _parse(api, action, started)
    deadline = clock.time() + timeout
    while not operation.done and clock.time() <= deadline:
        clock.sleep(interval)
        operation = read(api, action, path)
    if operation.error:
        raise operation.error
    return operation.done


def _parse(api: JsonApi, action: str, found: Json, creating: bool = False) -> Operation:
    # Compute Engine's have a status. All others have `done`.
    done = bool(found.get("done")) or found.get("status") == "DONE"
    if not done or "error" not in found:
        return Operation(done)
    error = ApiError.from_operation(api.call.api, found, creating=creating)
    return Operation(True, api.call.translate(error, action))
