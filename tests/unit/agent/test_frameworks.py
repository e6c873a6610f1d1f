"""What each framework is told on a host, and which runtimes it may have."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.run.frameworks import frees_device, prelude, runs_on, variables
from tpuctl.agent.run.packages import libtpu
from tpuctl.catalog.runtimes import require_fit, runtime_for
from tpuctl.catalog.sizes import size_named
from tpuctl.errors import BadInput
from tpuctl.protocol.hosts import HostConfig
from tpuctl.protocol.machine_spec import MachineSpec

FRAMEWORKS = ("jax", "torch", "tensorflow")
COORDINATOR = "10.0.0.1:20123"


def told(framework, *, hosts=2, provisioner="node", coordinator=COORDINATOR, venv=Path("/no-venv")):
    """The variables of a slice's last host."""
    config = HostConfig(
        "c", "id", "p", "z", "r", "tpu", "v5p-16", hosts, None, provisioner=provisioner
    )
    addresses = tuple(f"10.0.0.{worker + 1}" for worker in range(hosts))
    return variables(framework, Identity(config, hosts - 1, addresses), coordinator, venv)


def spec(size, image, api="tpu"):
    return MachineSpec("tpu", size, image, size_named(size).hosts, ("us-central1-a",), 1.0, api=api)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_host_says_that_it_has_a_tpu(framework):
    assert told(framework)["TPUCTL_ON_TPU"] == "1"


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_setup_is_told_of_no_coordinator(framework):
    names = told(framework, provisioner="group", coordinator="")

    assert not [name for name in names if name.startswith(("JAX_", "OMPI_", "MASTER_", "PET_"))]


def test_jax_on_a_node_is_left_to_its_own_detection():
    assert told("jax") == {
        "TPUCTL_ON_TPU": "1",
        "JAX_COORDINATOR_ADDRESS": COORDINATOR,
        "JAX_PLATFORMS": "tpu,cpu",
        "PJRT_DEVICE": "TPU",
    }


@pytest.mark.parametrize("framework", ["jax", "torch"])
@pytest.mark.parametrize("driver", ["jax", "torch_xla"])
def test_whichever_driver_is_installed_gets_libtpu_and_may_not_take_the_cpu(
    tmp_path, framework, driver
):
    (tmp_path / f"lib/python3.10/site-packages/{driver}-2.9.0.dist-info").mkdir(parents=True)
    found = told(framework)

    assert (found["JAX_PLATFORMS"], found["PJRT_DEVICE"]) == ("tpu,cpu", "TPU")
    assert "[tpu]==2.9.0" in libtpu.missing(tmp_path, framework, found)
    on_cpu = {"JAX_PLATFORMS": "cpu"} if driver == "jax" else {"PJRT_DEVICE": "CPU"}
    assert not libtpu.missing(tmp_path, framework, found | on_cpu)


@pytest.mark.parametrize(("provisioner", "hosts"), [("group", 4), ("instance", 1)])
def test_jax_on_compute_engine_is_given_its_rank_and_libtpu_keeps_its_metadata(provisioner, hosts):
    found = told("jax", provisioner=provisioner, hosts=hosts)

    assert found["OMPI_COMM_WORLD_SIZE"] == str(hosts)
    assert found["OMPI_COMM_WORLD_RANK"] == str(hosts - 1)
    assert not [name for name in found if name.startswith("TPU_")]


def test_torch_on_a_pod_leaves_the_ranks_and_the_master_to_torch_xla():
    found = told("torch")

    assert (found["PJRT_DEVICE"], found["MASTER_PORT"]) == ("TPU", "20123")
    assert (found["PET_NNODES"], found["PET_NODE_RANK"]) == ("2", "1")
    assert not {"MASTER_ADDR", "RANK", "WORLD_SIZE", "LOCAL_RANK"} & set(found)
    assert told("torch", hosts=1)["MASTER_ADDR"] == "10.0.0.1"


def test_tensorflow_on_a_pod_names_every_server_and_loads_no_libtpu():
    assert told("tensorflow") == {
        "TPUCTL_ON_TPU": "1",
        "TF_USE_LEGACY_KERAS": "1",
        "TPU_NAME": "grpc://10.0.0.1:8470,grpc://10.0.0.2:8470",
        "TPU_LOAD_LIBRARY": "0",
    }


def test_tensorflow_on_one_host_plugs_in_the_images_libtpu_or_else_the_jobs(tmp_path):
    found = told("tensorflow", hosts=1, venv=tmp_path)
    own = tmp_path / "lib/python3.10/site-packages/libtpu/libtpu.so"
    own.parent.mkdir(parents=True)
    own.touch()

    assert (found["TPU_NAME"], found["NEXT_PLUGGABLE_DEVICE_USE_C_API"]) == ("local", "true")
    assert found["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] == "/lib/libtpu.so"
    assert str(own) in told("tensorflow", hosts=1, venv=tmp_path).values()


def test_only_tensorflow_runs_on_one_worker_and_leaves_a_pods_chips_held():
    assert [name for name in FRAMEWORKS if not runs_on(name, 1)] == ["tensorflow"]
    assert [name for name in FRAMEWORKS if not frees_device(name, 4)] == ["tensorflow"]
    assert [name for name in FRAMEWORKS if prelude(name)] == ["tensorflow"]
    assert all(runs_on(name, 0) and frees_device(name, 1) for name in FRAMEWORKS)


@pytest.fixture
def set_up(tmp_path):
    """Runs TensorFlow's prelude in an empty environment, with installers that print their words."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    for name in ("pip", "uv"):
        (tmp_path / "bin" / name).write_text(
            f'#!/bin/sh\necho "{name} $*"\ncase $* in *libtpu*) exit "${{LIBTPU_FAILS:-0}}"; esac\n'
        )
        (tmp_path / "bin" / name).chmod(0o755)

    def run(installed, then="", **more):
        name, version = installed.split()
        record = tmp_path / f"image/{name.replace('-', '_')}-{version}.dist-info/METADATA"
        record.parent.mkdir(parents=True)
        record.write_text(f"Name: {name}\nVersion: {version}\n")
        environment = {
            "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
            "VIRTUAL_ENV": str(tmp_path),
            "PYTHONPATH": str(tmp_path / "image"),
        }
        source = prelude("tensorflow").replace("/usr/bin/python3", "python") + then
        return subprocess.check_output(["bash", "-ec", source], env=environment | more, text=True)

    return run


@pytest.mark.parametrize(
    ("image", "version"), [("tensorflow-tpu 2.17.1", "2.17.1"), ("other 1.0", "2.18.0")]
)
def test_a_real_host_gets_the_images_tensorflow_and_its_setup_is_held_to_it(set_up, image, version):
    then = """cat $PIP_CONSTRAINT; python -c 'import sys; print("ssl" in sys.modules)'"""

    lines = set_up(image, then).splitlines()

    assert lines[2].endswith(f"--no-deps tf-keras tensorflow-tpu=={version}")
    assert {f"tensorflow=={version}", f"tf-keras~={version[:4]}.0"} < set(lines)
    assert lines[-1] == "True"


def test_tensorflow_without_a_libtpu_is_an_error_except_on_a_pod(set_up, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        set_up("tensorflow-tpu 2.18.0", LIBTPU_FAILS="1")

    assert "TensorFlow cannot use the TPU" in capfd.readouterr().err
    assert "libtpu==" not in set_up("other 1.0", TPU_LOAD_LIBRARY="0")


def test_a_variable_overrides_the_version_of_the_images_tensorflow(set_up):
    said = set_up("tensorflow-tpu 2.17.1", TPUCTL_TENSORFLOW_VERSION="2.21.3")

    assert "tensorflow-tpu==2.21.3\n" in said


@pytest.mark.parametrize(
    ("framework", "size", "runtime"),
    [
        ("tensorflow", "v2-8", "tpu-vm-tf-2.18.0-pjrt-v5p-and-below"),
        ("tensorflow", "v6e-16", "tpu-vm-tf-2.18.0-pod-pjrt-v5e-and-v6"),
        ("jax", "v2-8", None),
        ("torch", "v6e-16", None),
    ],
)
def test_the_runtime_that_a_framework_is_given_fits_it(framework, size, runtime):
    require_fit(framework, spec(size, runtime or size_named(size).runtime))

    assert runtime_for(framework, size_named(size), "tpu") == runtime


@pytest.mark.parametrize(
    ("framework", "cluster", "cause"),
    [
        ("tensorflow", spec("tpu7x-8", "ubuntu", "compute"), "TPU7x"),
        ("tensorflow", spec("v6e-8", "ubuntu", "compute"), "only from the Cloud TPU API"),
        ("tensorflow", spec("v2-8", "tpu-ubuntu2204-base"), "made for JAX and PyTorch"),
        ("tensorflow", spec("v2-8", "tpu-vm-tf-2.15.0-pjrt"), "2.16 and later"),
        ("tensorflow", spec("v2-8", "tpu-vm-tf-2.18.0-se"), "-pjrt"),
        ("tensorflow", spec("v2-32", "tpu-vm-tf-2.18.0-pjrt"), "has 4 hosts"),
        ("tensorflow", spec("v2-8", "tpu-vm-tf-2.18.0-pod-pjrt"), "has one host"),
        ("tensorflow", spec("v2-8", "tpu-vm-tf-2.18.0-pjrt-v5e-and-v6"), "is for v5e, v6e"),
        ("torch", spec("tpu7x-16", "ubuntu", "compute"), "only the Cloud TPU API"),
        ("jax", spec("v2-32", "tpu-vm-tf-2.18.0-pod-pjrt"), "hold the chips"),
        ("torch", spec("v2-8", "tpu-vm-tf-2.18.0-pjrt"), "made for TensorFlow"),
    ],
)
def test_a_runtime_that_does_not_fit_is_refused_with_the_reason(framework, cluster, cause):
    with pytest.raises(BadInput) as refusal:
        require_fit(framework, cluster)

    assert cause in refusal.value.cause
