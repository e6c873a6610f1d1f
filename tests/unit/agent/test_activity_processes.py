"""The sampler against real processes. This process plays the agent, and its children the users."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from support.waiting import eventually
from tpuctl.agent.activity.monitor import BYTES_PER_SECOND
from tpuctl.agent.activity.sampler import ProcSampler
from tpuctl.sim.hosts import overrides

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


class Shell:
    """Does one thing at a time, so that each sample covers a known piece of work."""

    def __init__(self, folder, stack, program, **options):
        (orders, self._orders), (self._answers, answers) = os.pipe(), os.pipe()
        # A subshell answers, so that no sample finds the shell with its own output redirected.
        loop = f'while read -r -u {orders} line; do eval "$line"; (echo >&{answers}); done'
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
        self.process = subprocess.Popen(
            [program, "-c", loop],
            cwd=folder,
            pass_fds=(orders, answers),
            start_new_session=True,
            **options,
        )
        stack.enter_context(self.process)
        stack.callback(os.killpg, self.process.pid, signal.SIGKILL)
        for descriptor in (orders, answers, self._orders, self._answers):
            stack.callback(os.close, descriptor)
        overrides.write(folder, tensorflow_version="")
        self._sampler = ProcSampler(folder, runs_jobs=True)
        self.usage(":")

    def usage(self, line):
        os.write(self._orders, f"{line}\n".encode())
        os.read(self._answers, 1)
        return self._sampler.sample(job_alive=False)


@pytest.fixture
def shell(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda program="bash", **options: Shell(tmp_path, stack, program, **options)


@pytest.fixture
def terminal():
    master, slave = os.openpty()
    yield master, slave
    os.close(master)
    os.close(slave)


def test_the_cpu_time_of_children_that_no_sample_saw_counts(shell):
    spin = f"{sys.executable} -S -c 'import time\\nwhile time.process_time() < 0.1: pass'"

    usage = shell().usage(f'for i in 1 2 3; do eval "$(printf "{spin}")"; done')

    assert usage.cpu_seconds >= 0.25


def test_a_file_written_twice_a_second_is_work_and_a_heartbeat_is_not(shell, tmp_path):
    kind = subprocess.run(["stat", "-fc", "%T", tmp_path], capture_output=True, text=True).stdout
    if kind.strip() in ("tmpfs", "zfs"):
        pytest.skip(f"the kernel counts no disk writes on {kind}")
    user, seconds = shell(), 10

    work = user.usage(f"for i in $(seq {2 * seconds}); do echo $i > part-$i; sleep 0; done")
    heartbeat = user.usage(f"for i in $(seq {seconds // 5}); do echo $i > beat; sleep 0; done")
    waiting = user.usage(f"for i in $(seq {10 * seconds}); do sleep 0; done")

    assert work.io_bytes > BYTES_PER_SECOND * seconds > heartbeat.io_bytes + waiting.io_bytes
    assert not (work.interaction or heartbeat.interaction or waiting.interaction)


def test_bytes_received_count_though_proc_leaves_them_out(shell):
    user = shell()
    with socket.create_server(("127.0.0.1", 0)) as server:
        user.usage(f"exec 30<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}")
        with server.accept()[0] as connection:
            connection.sendall(bytes(20_000))
            eventually(lambda: user.usage(":").io_bytes > 5_000)

            user.usage("head -c 20000 <&30 >/dev/null")
            assert user.usage(":").io_bytes < 5_000


def test_printing_to_a_file_counts(shell, tmp_path):
    with (tmp_path / "nohup.out").open("ab") as log:
        user = shell(stdout=log)

    assert user.usage("echo loss").interaction == "output from bash"
    assert user.usage(":").interaction == ""


@pytest.mark.parametrize("over_ssh", [True, False])
def test_printing_to_a_pipe_counts_if_it_is_an_ssh_commands(shell, over_ssh):
    environment = {"PATH": os.environ["PATH"], **({"SSH_CONNECTION": "x"} if over_ssh else {})}
    user = shell(stdout=subprocess.PIPE, env=environment)

    assert (
        bool(user.usage("echo step 100 of 1000, loss 0.123456, accuracy 0.9").interaction)
        is over_ssh
    )
    assert user.usage("printf ' '").interaction == ""


def test_what_exec_prints_counts_and_talk_between_programs_does_not(shell):
    user = shell(stdout=subprocess.PIPE, env={"PATH": os.environ["PATH"], "SSH_CONNECTION": "x"})
    # As `exec` has it: the command's output is relayed, and the shell's own goes nowhere.
    user.usage("exec 40> >(cat); exec 41> >(cat | sleep 9999); exec >/dev/null")

    assert not user.usage("echo a question >&41").interaction
    assert not any(user.usage("sleep 0.05").interaction for _ in range(3))
    first = user.usage("echo step 12 >&40").interaction
    eventually(lambda: first or user.usage(":").interaction)


@pytest.mark.parametrize(("program", "printing"), [("bash", "output in a terminal"), ("htop", "")])
def test_a_terminal_counts_by_its_typing_and_output_but_a_viewers_by_typing_only(
    shell, terminal, tmp_path, program, printing
):
    (master, slave), named = terminal, tmp_path / program
    named.symlink_to(shutil.which("bash"))
    # The kernel moves a terminal's times only when they are some seconds old.
    os.utime(os.ttyname(slave), (0, 0))
    user = shell(named, stdin=slave, stdout=slave)

    assert user.usage(":").interaction == ""
    assert user.usage("echo step").interaction == printing
    os.write(master, b"q\n")
    assert user.usage("read -r").interaction == "typing in a terminal"
