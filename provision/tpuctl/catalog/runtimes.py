"""Which runtime a framework needs. Only TensorFlow has runtimes of its own."""

import re
from collections.abc import Collection

from tpuctl.catalog.sizes import Size, size_named
from tpuctl.errors import BadInput
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.protocol.runs.records import FRAMEWORKS, Framework

_TENSORFLOW_VERSION = (2, 18, 0)
# Hosts install tensorflow-tpu, whose releases begin here.
_OLDEST_TENSORFLOW = (2, 16)
_TENSORFLOW_RUNTIME = re.compile(
    r"tpu-vm-tf-(\d+)\.(\d+)\.(\d+)(?P<pod>-pod)?-pjrt(?P<suffix>-.+)?"
)
# Google splits some versions by generation.
_SUFFIXES = {"-v5p-and-below": ("v2", "v3", "v4", "v5p"), "-v5e-and-v6": ("v5e", "v6e")}
OWN_SHAPE = "TPU_SKIP_MDS_QUERY"
"""A job that sets this variable describes the slice to its framework itself."""


def framework_named(text: str | None) -> Framework | None:
    if text and text.lower() not in FRAMEWORKS:
        raise BadInput(
            f"There is no framework {text!r}.",
            cause="tpuctl supports jax, torch and tensorflow.",
            remedy="Use one of those. For Keras, use the name of its backend.",
        )
    return FRAMEWORKS[text.lower()] if text else None


def framework_of(spec: MachineSpec) -> Framework:
    """For a job that does not say."""
    return "tensorflow" if spec.image.startswith("tpu-vm-tf-") else "jax"


def runtime_for(
    framework: str | None, size: Size, api: str, listed: Collection[str] = ()
) -> str | None:
    """None stands for the size's default. `listed` are the zone's runtimes, if they are known."""
    if framework != "tensorflow":
        return None
    if size.api == "compute":
        raise BadInput(
            f"TensorFlow cannot run on a {size.name}.",
            cause="Google does not support TensorFlow on TPU7x.",
            remedy="Choose a size from v2 to v6e, or use Keras on JAX: `tpuctl init keras`.",
        )
    if api == "compute":
        raise BadInput(
            "TensorFlow cannot run on a slice from Compute Engine.",
            cause="Its tpu-vm-tf-* runtimes come only from the Cloud TPU API.",
            remedy="Create the cluster with --api tpu.",
        )
    if fitting := [name for name in listed if not _unfit_for_tensorflow(name, size)]:
        return min(fitting, key=_preference)
    if listed:
        raise BadInput(
            f"Google lists no TensorFlow runtime for a {size.name} in this zone.",
            cause="tpuctl needs a tpu-vm-tf-*-pjrt runtime of 2.16 or later.",
            remedy="Pick another zone, or use Keras on JAX: `tpuctl init keras`.",
        )
    version = ".".join(map(str, _TENSORFLOW_VERSION))
    suffix = next(suffix for suffix, fits in _SUFFIXES.items() if size.generation in fits)
    return f"tpu-vm-tf-{version}{'-pod' * (size.hosts > 1)}-pjrt{suffix}"


def _preference(runtime: str) -> tuple[object, ...]:
    """The usual version, else the newest; and of one version, that made for the generation."""
    match = _TENSORFLOW_RUNTIME.fullmatch(runtime)
    assert match
    version = tuple(map(int, match.group(1, 2, 3)))
    suffix = match["suffix"]
    strange = suffix is not None and suffix not in _SUFFIXES
    return strange, version != _TENSORFLOW_VERSION, [-part for part in version], not suffix, runtime


def warnings(spec: MachineSpec) -> list[str]:
    return warnings_for(size_named(spec.machine), None, spec.image)


def warnings_for(size: Size, framework: str | None, runtime: str | None) -> list[str]:
    wanted = framework == "tensorflow" or (runtime or "").startswith("tpu-vm-tf-")
    if not wanted or size.generation != "v6e":
        return []
    return [
        "TensorFlow is reported to fail on v6e, with the runtimes from 2.16 to 2.19. A v5e is the "
        "safer choice, or Keras on JAX: `tpuctl init keras`."
    ]


def require_fit(framework: str | None, spec: MachineSpec, variables: Collection[str] = ()) -> None:
    """Refuse a slice that the framework cannot use. None fits any. `variables` are the job's."""
    size = size_named(spec.machine)
    if framework == "torch" and spec.api == "compute":
        if OWN_SHAPE not in variables:
            raise _torch_on_compute(size)
    elif framework == "tensorflow":
        runtime_for(framework, size, spec.api)
        if cause := _unfit_for_tensorflow(spec.image, size):
            raise BadInput(
                f"A TensorFlow job cannot run on the runtime {spec.image}.",
                cause=cause,
                remedy="Create a cluster with `tpuctl up --framework tensorflow`, and without "
                "--runtime-version.",
            )
    elif framework and spec.image.startswith("tpu-vm-tf-"):
        holds = "its servers hold the chips" if "-pod" in spec.image else "brings its own libtpu"
        raise BadInput(
            f"A {framework} job cannot run on the runtime {spec.image}.",
            cause=f"That runtime is made for TensorFlow, and {holds}.",
            remedy="If this is TensorFlow code, add --framework tensorflow. If not, create a "
            f"cluster with `tpuctl up --framework {framework}`, and without --runtime-version.",
        )


def _torch_on_compute(size: Size) -> BadInput:
    other = "Use --api tpu" if size.api == "tpu" else "Choose a size from v2 to v6e, or use JAX"
    return BadInput(
        f"PyTorch cannot run on a {size.name} from Compute Engine.",
        cause="torch_xla learns a slice's shape from metadata that only the Cloud TPU API gives.",
        remedy=f"{other}. Or describe the slice yourself: set {OWN_SHAPE} and the TPU_* shape "
        "variables for the job, and give `up` no --framework.",
    )


def _unfit_for_tensorflow(runtime: str, size: Size) -> str | None:
    if not runtime.startswith("tpu-vm-tf-"):
        return "That runtime is made for JAX and PyTorch, and has no TPU support for TensorFlow."
    match = _TENSORFLOW_RUNTIME.fullmatch(runtime)
    if not match or (int(match[1]), int(match[2])) < _OLDEST_TENSORFLOW:
        return "tpuctl sets TensorFlow up only on the -pjrt runtimes of 2.16 and later."
    if size.hosts > 1 and not match["pod"]:
        return f"A {size.name} has {size.hosts} hosts, so it requires a -pod runtime."
    if size.hosts == 1 and match["pod"]:
        return f"A {size.name} has one host, and a -pod runtime is for several."
    if size.generation not in (fits := _SUFFIXES.get(match["suffix"], (size.generation,))):
        return f"That runtime is for {', '.join(fits)}, and this is a {size.name}."
    return None
