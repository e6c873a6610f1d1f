import fnmatch

import pytest

from support.stage import UP, steps

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def pod(tpuctl):
    tpuctl.ok(UP)


@pytest.mark.parametrize("worker", [0, 2])
def test_one_host_runs_the_job_and_the_next_run_has_them_all_again(tpuctl, worker):
    alone = tpuctl.ok(f"run --worker {worker} -- train")
    tpuctl.ok("run -- train")

    assert alone.out == steps(1, 3) and "result.txt" in alone.err
    done = [name.split("/")[1] for name in fnmatch.filter(tpuctl.objects, "reports/*-done.json")]
    assert [done.count(run) for run in sorted(set(done))] == [1, 4]
    assert tpuctl.ok(f"logs 1 --worker {worker}").out == steps(1, 3)


def test_it_resumes_after_a_preemption_and_a_failure_names_its_host(tpuctl):
    tpuctl.ok("run -d --worker 3 -- train steps=40 checkpoint=5 fail=0:7")
    tpuctl.until(tpuctl.checkpoint)
    tpuctl.sim.preempt(tpuctl.node)

    info = tpuctl.finish()

    assert (info.exit_code, info.worker, info.attempts) == (7, 3, 2)
    assert tpuctl.ok("logs").out.count("step 1\n") == 1


def test_a_worker_that_the_slice_lacks_is_refused(tpuctl):
    result = tpuctl("run --worker 4 -- train")

    assert result.code == 2 and "has 4 hosts" in result.err
