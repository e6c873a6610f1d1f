import pytest

from tpuctl.catalog.runtimes import runtime_for
from tpuctl.catalog.sizes import size_named

TPU7X = "-n bert --zone us-central1-c --size tpu7x-16 --spot --dry-run"


@pytest.mark.parametrize(
    ("size", "zone", "runtime", "warned"),
    [
        ("v2-8", "us-central1-b", "tpu-vm-tf-2.18.0-pjrt-v5p-and-below", False),
        ("v5litepod-16", "us-central1-a", "tpu-vm-tf-2.18.0-pod-pjrt-v5e-and-v6", False),
        ("v6e-8", "us-central1-b", "tpu-vm-tf-2.18.0-pjrt-v5e-and-v6", True),
    ],
)
def test_tensorflow_gets_the_listed_runtime_for_its_generation(tpuctl, size, zone, runtime, warned):
    result = tpuctl.ok(f"up --size {size} --zone {zone} --framework tensorflow --dry-run --json")

    assert result.json["settings"]["runtime_version"] == runtime
    assert ("reported to fail on v6e" in result.err) == warned


@pytest.mark.parametrize(
    ("listed", "chosen"),
    [
        ("2.18.0-pjrt 2.19.0-pjrt", "2.18.0-pjrt"),
        ("2.18.0-pjrt 2.18.0-pjrt-v5p-and-below", "2.18.0-pjrt-v5p-and-below"),
        ("2.16.1-pjrt 2.18.0-pjrt-v5e-and-v6 2.19.0-pjrt 2.20.0-pjrt-odd", "2.19.0-pjrt"),
    ],
)
def test_the_choice_follows_what_the_zone_lists(listed, chosen):
    names = [f"tpu-vm-tf-{name}" for name in listed.split()]

    assert runtime_for("tensorflow", size_named("v3-8"), "tpu", names) == f"tpu-vm-tf-{chosen}"


def test_pytorch_on_tpu7x_is_refused_unless_the_job_describes_the_slice(tpuctl):
    for line in (f"up {TPU7X} --framework torch", f"launch {TPU7X} --framework torch -- train"):
        result = tpuctl(line)
        assert result.code == 2 and "PyTorch cannot run on a tpu7x-16" in result.err

    tpuctl.ok(f"launch {TPU7X} --framework torch --env TPU_SKIP_MDS_QUERY=1 -- train")
