"""The TPU API's errors: `bad_request` fails a call, and a `Failure` fails its operation."""

from dataclasses import dataclass

from tpuctl.sim.core.call import Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.faults import Fault

_INTERNAL = 13
_RESOURCE_EXHAUSTED = 8


@dataclass(frozen=True)
class Failure:
    code: int
    message: str

    def status(self, cloud: Cloud) -> Json:
        return {"code": self.code, "message": f"{self.message} [EID: 0x{cloud.random_hex(16)}]"}


def injected_failure(fault: Fault | None, zone: str) -> Failure | None:
    if fault is None or fault.kind == "stuck-operation":
        return None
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
