"""A lack of memory or of disk is named."""

from tpuctl.agent.run.process import failures


def test_kills_are_counted_for_the_agents_control_group_or_else_for_the_machine(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    assert failures.oom_kills(tmp_path) == 0

    (tmp_path / "proc/vmstat").write_text("pgfault 9\noom_kill 7\n")
    (tmp_path / "proc/self/cgroup").write_text("0::/system.slice/tpuctl-agent.service\n")
    assert failures.oom_kills(tmp_path) == 7

    group = tmp_path / "sys/fs/cgroup/system.slice/tpuctl-agent.service"
    group.mkdir(parents=True)
    (group / "memory.events").write_text("oom 3\noom_kill 2\noom_group_kill 0\n")
    assert failures.oom_kills(tmp_path) == 2


def test_a_shortage_comes_before_the_exception_that_it_led_to():
    cause = failures.cause(1, "RuntimeError: worker died", out_of_memory=True, disk_full=False)

    assert cause.startswith("the host ran out of memory")
    assert cause.endswith("; RuntimeError: worker died")
