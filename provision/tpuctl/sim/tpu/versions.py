"""Converts a resource to the caller's API version, v2 or v2alpha1."""

from collections.abc import Mapping
from typing import Any

from tpuctl.sim.core.call import Call, Json
from tpuctl.sim.gateway.discovery import document


def for_version(call: Call, schema: str, body: Json) -> Json:
    """Leave out what the caller's version has no field for: v2 cannot see a flex-start."""
    schemas = document("tpu", call.version).schemas
    visible: Json = _known(schemas, schemas[schema], body)
    if call.version == "v2alpha1" and "apiVersion" in visible:
        visible["apiVersion"] = "V2_ALPHA1"
    return visible


def _known(schemas: Mapping[str, Json], schema: Json, value: Any) -> Any:
    schema = schemas.get(schema.get("$ref", ""), schema)
    if "items" in schema:
        return [_known(schemas, schema["items"], item) for item in value]
    if fields := schema.get("properties"):
        return {key: _known(schemas, fields[key], value[key]) for key in value if key in fields}
    return value
