import pytest

from support.stage import UP_SMALL

LAUNCH = UP_SMALL.replace("up", "launch job.yaml", 1)


@pytest.mark.parametrize("blank", ["", "null", "~"])
def test_a_variable_left_blank_must_be_given_before_anything_bills(tpuctl, blank):
    (tpuctl.folder / "job.yaml").write_text(f'run: train\nenvs:\n  NOTE: ""\n  MODEL: {blank}\n')

    with tpuctl.unchanged():
        refused = tpuctl(LAUNCH)
        tpuctl.ok(f"{LAUNCH} --dry-run --env MODEL=bert")
        tpuctl.ok(f"{LAUNCH} --dry-run --env MODEL=")

    assert refused.code == 2 and "line 4" in refused.err and "--env MODEL=VALUE" in refused.err
