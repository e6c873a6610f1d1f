"""Slips that would cost a slice's time to find, caught before anything is queued."""

import pytest

from support.stage import UP_SMALL


def job(tpuctl, text):
    (tpuctl.folder / "job.yaml").write_text(text)


@pytest.mark.parametrize(
    "run",
    [
        "python train.py && rm -rf scratch",
        "|\n  python train.py\n  gsutil cp a b",
        "|\n  python train.py\n  python evaluate.py",
    ],
)
def test_arguments_never_go_to_a_command_that_was_not_meant(tpuctl, run):
    job(tpuctl, f"run: {run}")

    with tpuctl.unchanged():
        result = tpuctl("launch . --size v2-8 -- --out models")

    assert result.code == 2 and 'Write "$@"' in result.err


def test_a_mount_of_no_bucket_is_refused_before_a_slice_is_made(tpuctl):
    job(tpuctl, "run: train\nmounts: {corpus: gs://mistyped/corpus}")

    with tpuctl.unchanged():
        result = tpuctl("launch . --size v2-8")

    assert result.code == 2 and "no bucket named mistyped" in result.err


def test_a_jobs_own_flag_is_pointed_past_the_dashes(tpuctl):
    assert "tpuctl run JOB -- --lr" in tpuctl("run mnist --lr 3").err
    assert "--detach" in tpuctl("run mnist --detatch").err


def test_another_size_is_warned_of(tpuctl):
    job(tpuctl, "run: train\nresources: {size: v5e-16}")
    tpuctl.ok(f"{UP_SMALL} --tpu-only")

    assert "asks for a v5e-16" in tpuctl.ok("run . --dry-run").err
