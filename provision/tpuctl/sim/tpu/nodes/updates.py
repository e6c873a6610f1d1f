"""What `nodes.patch` may change."""

from tpuctl.sim.core.call import Call, Json
from tpuctl.sim.core.errors import not_simulated
from tpuctl.sim.tpu.errors import bad_request
from tpuctl.sim.tpu.nodes.spec import check_changeable

_FIELDS = ("description", "labels", "metadata", "tags")
_EXTERNAL_IPS = ("network_config.enable_external_ips", "networkConfig.enableExternalIps")


def changes(call: Call) -> Json:
    """A field in the mask is replaced whole, and so cleared if the body lacks it."""
    mask = call.query.get("updateMask", "").split(",")
    for field in mask:
        if field in _EXTERNAL_IPS:
            raise not_simulated("changes to a node's external addresses")
        if field not in _FIELDS:
            raise bad_request(f'The update mask "{field}" must be among {", ".join(_FIELDS)}.')
    check_changeable({field: call.body[field] for field in mask if field in call.body})
    return {field: call.body.get(field) for field in mask}
