"""The TPU API's errors: `bad_request` fails a call, and a `Failure` fails its operation."""

from tpuctl.sim.core.call import Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.core.operations import Failure
from tpuctl.sim.faults import Fault

_INTERNAL = 13
_RESOURCE_EXHAUSTED = 8


def rpc_status(cloud: Cloud, failure: Failure) -> Json:
    return {"code": failure.code, "message": f"{failure.message} [EID: 0x{cloud.random_hex(16)}]"}


def injected_failure(fault: Fault, zone: str) -> Failure:
    default = Failure(_INTERNAL, "an internal error has occurred")
    if fault.kind == "stockout":
        default = Failure(
            _RESOURCE_EXHAUSTED,
            f'There is no more capacity in the zone "{zone}"; you can try in another zone where '
            "Cloud TPU Nodes are offered (see https://cloud.google.com/tpu/docs/regions)",
        )
    code = int(str(fault.code)) if str(fault.code).isdigit() else default.code
    return Failure(code, fault.message or default.message)


def bad_request(message: str) -> ApiError:
    return ApiError(400, f"Cloud TPU received a bad request. {message}")
