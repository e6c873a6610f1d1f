import pytest

from support.stage import UP_SMALL


@pytest.fixture(autouse=True)
def buckets(tpuctl):
    for name, place in (("near", "us-central1"), ("far", "europe-west4"), ("wide", "us")):
        tpuctl.storage().create(f"{name}-data", place, {})
        tpuctl.wait(2)


@pytest.mark.parametrize("bucket", ["far-data", "wide-data"])
def test_a_bucket_elsewhere_needs_allow_egress(tpuctl, bucket):
    with tpuctl.unchanged():
        result = tpuctl(f"{UP_SMALL} --bucket {bucket}")

    assert result.code == 2 and "--allow-egress" in result.err
    tpuctl.ok(f"{UP_SMALL} --bucket {bucket} --allow-egress")
    tpuctl.ok(f"run -- train gs://{bucket}/photos")


@pytest.mark.parametrize(
    ("job", "line"),
    [
        ("run: train", "--data gs://far-data/x"),
        ("run: train", "-- --input=gs://far-data"),
        ("run: train gs://far-data/x", ""),
        ("run: train\ndata: gs://far-data/x", ""),
        ("run: train\nenvs: {IN: 'gs://near-data,gs://far-data/x'}", ""),
    ],
)
def test_a_job_that_names_a_far_bucket_is_refused_before_anything_starts(tpuctl, job, line):
    (tpuctl.folder / "job.yaml").write_text(job)
    tpuctl.ok(f"{UP_SMALL} --tpu-only")

    with tpuctl.unchanged():
        result = tpuctl(f"run . {line}")

    assert result.code == 2 and "far-data is in europe-west4" in result.err
    tpuctl.ok(f"run . -d --allow-egress {line}")


def test_a_near_bucket_passes_and_one_of_unknown_place_is_a_warning(tpuctl):
    tpuctl.sim.add_foreign_bucket("public-data")
    tpuctl.ok(f"{UP_SMALL} --tpu-only")

    result = tpuctl.ok("run -d -- train gs://near-data/x gs://public-data/y")

    assert "Cannot tell whether gs://public-data" in result.err and "near-data" not in result.err
