"""Package settings that the CLI and the hosts share, so that both resolve the same packages."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

UV_VERSION = "0.13.15"
"""The same on both, since each release knows its own list of Python builds and their checksums."""

_JAX_LINKS = ("https://storage.googleapis.com/jax-releases/libtpu_releases.html",)
_TORCH_LINKS = (
    "https://storage.googleapis.com/libtpu-releases/index.html",
    "https://storage.googleapis.com/libtpu-wheels/index.html",
)
# Before these releases, the libtpu that each asks for is only on Google's own pages.
_DRIVERS = {"jax": ((0, 5), _JAX_LINKS), "torch-xla": ((2, 7), _TORCH_LINKS)}
_DEVICE = {"jax": "JAX_PLATFORMS", "torch-xla": "PJRT_DEVICE"}

_FOR_UV = {
    "PIP_INDEX_URL": "UV_DEFAULT_INDEX",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
    "PIP_CONSTRAINT": "UV_CONSTRAINT",
}


class TpuExtra(NamedTuple):
    requirement: str
    find_links: tuple[str, ...]


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def drivers(framework: str, variables: Mapping[str, str]) -> tuple[str, ...]:
    """The packages that would load libtpu, best first. None if the job has chosen otherwise."""
    if framework == "tensorflow" or "TPU_LIBRARY_PATH" in variables:
        return ()
    # The framework defaults to JAX, so such a job may still install torch_xla.
    names = ("torch-xla", "jax") if framework == "torch" else ("jax", "torch-xla")
    on_tpu = [name for name in names if "tpu" in (variables.get(_DEVICE[name]) or "tpu").lower()]
    return () if framework == "torch" and "torch-xla" not in on_tpu else tuple(on_tpu)


def tpu_extra(versions: Mapping[str, str], drivers: Sequence[str]) -> TpuExtra | None:
    """The requirement that installs the matching libtpu, if one of these packages needs it."""
    for name in drivers:
        if version := versions.get(name):
            first, links = _DRIVERS[name]
            old = tuple(map(int, re.findall(r"\d+", version)[:2])) < first
            return TpuExtra(f"{name}[tpu]=={version}", links if old else ())
    return None


def has_libtpu(versions: Mapping[str, str]) -> bool:
    return "libtpu" in versions or "libtpu-nightly" in versions


def for_uv(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment with pip's variables repeated under uv's names, as uv ignores pip's."""
    found = {uv: environment[pip] for pip, uv in _FOR_UV.items() if environment.get(pip)}
    if "UV_EXTRA_INDEX_URL" in found:
        # pip takes the best version of all indexes, and uv the first index that has the name.
        found["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    if links := environment.get("PIP_FIND_LINKS", "").split():
        found["UV_FIND_LINKS"] = ",".join(links)
    if environment.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on"):
        found["UV_OFFLINE"] = "1"
    return {**found, **environment}
