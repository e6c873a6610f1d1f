"""Which runtime a framework needs. Only TensorFlow has runtimes of its own."""

import re

from tpuctl.catalog.sizes import Size, size_named
from tpuctl.errors import BadInput
from tpuctl.protocol.cluster import MachineSpec
from tpuctl.protocol.runs import FRAMEWORKS, Framework

_TENSORFLOW_VERSION = "2.18.0"
# Hosts install tensorflow-tpu, whose releases begin here.
_OLDEST_TENSORFLOW = (2, 16)
_TENSORFLOW_RUNTIME = re.compile(r"tpu-vm-tf-(\d+)\.(\d+)\.\d+(-pod)?-pjrt")


def framework_named(text: str | None) -> Framework | None:
    if text and text.lower() not in FRAMEWORKS:
        raise BadInput(
            f"There is no framework {text!r}.",
            cause="It is jax, torch or tensorflow.",
            remedy="For Keras, give the one that it runs on.",
        )
    return FRAMEWORKS[text.lower()] if text else None


def framework_of(spec: MachineSpec) -> Framework:
    """For a job that does not say."""
    return "tensorflow" if spec.image.startswith("tpu-vm-tf-") else "jax"


def runtime_for(framework: str | None, size: Size, api: str) -> str | None:
    """None stands for the size's default."""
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
            remedy="Make the cluster with --api tpu.",
        )
    return f"tpu-vm-tf-{_TENSORFLOW_VERSION}{'-pod' if size.hosts > 1 else ''}-pjrt"


def require_fit(framework: str | None, spec: MachineSpec) -> None:
    """Refuse a slice whose runtime the framework cannot use. None fits any."""
    if framework == "tensorflow":
        wanted = runtime_for(framework, size_named(spec.machine), spec.api)
        if cause := _unfit_for_tensorflow(spec):
            raise BadInput(
                f"A TensorFlow job cannot run on the runtime {spec.image}.",
                cause=cause,
                remedy="Make a cluster with `tpuctl up --framework tensorflow` and no runtime of "
                f"your own, which gives {wanted}.",
            )
    elif framework and spec.image.startswith("tpu-vm-tf-"):
        holds = "its servers hold the chips" if "-pod" in spec.image else "brings its own libtpu"
        raise BadInput(
            f"A {framework} job cannot run on the runtime {spec.image}.",
            cause=f"That runtime is made for TensorFlow, and {holds}.",
            remedy="If this is TensorFlow code, add --framework tensorflow. If not, make a cluster "
            f"with `tpuctl up --framework {framework}` and no runtime of your own.",
        )


def _unfit_for_tensorflow(spec: MachineSpec) -> str | None:
    if not spec.image.startswith("tpu-vm-tf-"):
        return "That runtime is made for JAX and PyTorch, and lacks TensorFlow's TPU support."
    match = _TENSORFLOW_RUNTIME.fullmatch(spec.image)
    if not match or (int(match[1]), int(match[2])) < _OLDEST_TENSORFLOW:
        return "tpuctl sets TensorFlow up only on the -pjrt runtimes of 2.16 and later."
    if spec.hosts > 1 and not match[3]:
        return f"A {spec.machine} has {spec.hosts} hosts, which takes a -pod runtime."
    if spec.hosts == 1 and match[3]:
        return f"A {spec.machine} has one host, and a -pod runtime is for several."
    return None
