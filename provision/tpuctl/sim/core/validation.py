"""Validation that several APIs share: names, labels, metadata and Secure Boot.

These are Compute's rules. That TPU nodes follow them too is a guess.
"""

import re
from collections.abc import Mapping

from tpuctl.sim.core.call import Call, Json
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.core.ids import PROJECT

NAME = re.compile(r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?")

_LABEL_TEXT = re.compile(r"[\w-]{0,63}")
_METADATA_KEY = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_MAX_LABELS = 64
_METADATA_VALUE_BYTES = 256 * 1024
_METADATA_TOTAL_BYTES = 512 * 1024


def label_problem(labels: Mapping[str, str]) -> str | None:
    if len(labels) > _MAX_LABELS:
        return f"There can be at most {_MAX_LABELS} labels."
    for key, value in labels.items():
        if not (key[:1].isalpha() and _is_label_text(key)):
            return f"Label key '{key}' violates format constraints."
        if not _is_label_text(value):
            return f"Label value '{value}' violates format constraints."
    return None


def metadata_problem(metadata: Mapping[str, str]) -> str | None:
    total = 0
    for key, value in metadata.items():
        if not _METADATA_KEY.fullmatch(key):
            return f"Metadata key '{key}' must be a match of regex '{_METADATA_KEY.pattern}'."
        size = len(value.encode())
        if size > _METADATA_VALUE_BYTES:
            return (
                f"Value for metadata key '{key}' is too large: "
                f"maximum size {_METADATA_VALUE_BYTES} character(s); actual size {size}."
            )
        total += len(key) + size
    if total > _METADATA_TOTAL_BYTES:
        return f"Metadata is too large: maximum size {_METADATA_TOTAL_BYTES}; actual size {total}."
    return None


def relative(link: str) -> str:
    """Shorten a URL or a partial one to the part that follows this project's name."""
    path = link.partition("/compute/v1/")[2] or link.lstrip("/")
    return path.removeprefix(f"projects/{PROJECT}/")


def _is_label_text(text: str) -> bool:
    return bool(_LABEL_TEXT.fullmatch(text)) and text == text.lower()


def check_secure_boot(cloud: Cloud, call: Call, fields: Json) -> None:
    """Enforce the organization policy `compute.requireShieldedVm`."""
    config = fields.get("shieldedInstanceConfig", {})
    if cloud.shielded_vms_required and not config.get("enableSecureBoot"):
        raise ApiError(
            412 if call.api == "compute" else 400,
            "Constraint constraints/compute.requireShieldedVm violated for project "
            f"projects/{PROJECT}. Secure Boot is not enabled in the 'shielded_instance_config' "
            "field.",
            grpc="FAILED_PRECONDITION",
        )
