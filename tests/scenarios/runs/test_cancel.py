"""Whose run `cancel` stops, on a cluster that two people share."""

import pytest

from support.stage import UP_SMALL
from tpuctl import errors


@pytest.fixture
def ann(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    return {**tpuctl.colleague(), "TPUCTL_NAME": "bert"}


def cancelled(stage):
    return [int(name.split("/")[1]) for name in stage.objects if name.endswith("/cancel.json")]


def test_a_bare_cancel_passes_over_a_colleagues_later_run(tpuctl, ann):
    tpuctl.ok("run -d -- train")
    tpuctl.ok("run -d -y -- train", **ann)

    tpuctl.ok("cancel")
    assert "already ended" in tpuctl.ok("cancel -y").err

    assert cancelled(tpuctl) == [1]


def test_a_colleagues_run_needs_its_number_and_consent_even_from_the_clusters_owner(tpuctl, ann):
    tpuctl.ok("run -d -y -- train", **ann)

    with tpuctl.unchanged():
        bare, numbered = tpuctl("cancel -y"), tpuctl("cancel 1")
        with pytest.raises(errors.NeedsConsent):
            tpuctl.client().cluster("bert").find_run().cancel()
    tpuctl.ok("cancel 1 -y")

    assert (bare.code, numbered.code) == (2, 2)
    assert "submitted by ann" in bare.err
    assert "submitted by ann" in numbered.err
    assert cancelled(tpuctl) == [1]


def test_ones_own_run_on_a_colleagues_cluster_needs_no_consent(tpuctl, ann):
    tpuctl.ok("run -d -y -- train", **ann)

    tpuctl.ok("cancel", **ann)

    assert cancelled(tpuctl) == [1]
