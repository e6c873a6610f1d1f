"""Logins, commands and forwarded ports, against a real OpenSSH server."""

import asyncio
import os
import socket
import subprocess
import sys

import asyncssh
import psutil
import pytest

from support.sshd import USER, needs_sshd
from support.waiting import eventually
from tpuctl import errors
from tpuctl.ssh import openssh, remote_command
from tpuctl.ssh.connect import Connector, check_login
from tpuctl.ssh.execute import execute
from tpuctl.ssh.forward import Forwarding, Port, listen
from tpuctl.ssh.identity import identity
from tpuctl.ssh.target import ConnectionLost, SshCommand, Unreachable, WrongHostKey

pytestmark = [needs_sshd, pytest.mark.slow]

WORDS = ["", "a b", "it's", '"$HOME"', "*", "`id`", "-n", "é\n", "\\", os.fsdecode(b"\xff!")]
PRINT_WORDS = ["printf", r"%s\0", *WORDS]
PRINTED = b"".join(os.fsencode(word) + b"\0" for word in WORDS)
# One child leaves the process group, and another clears its variables.
LEAVE = r'import os, time; os.setsid(); os.write(1, b"%d\n" % os.getpid()); time.sleep(600)'
FAMILY = f"""
    {sys.executable} -c '{LEAVE}' &
    env -i sh -c 'echo $$; exec sleep 600' &
    echo $$; wait
"""
RELAY = """
import os, socket, sys, threading
far = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
def send():
    while data := os.read(0, 65536):
        far.sendall(data)
    # ssh ends its proxy with SIGHUP, which is ignored under nohup.
    os._exit(0)
threading.Thread(target=send, daemon=True).start()
while data := far.recv(65536):
    os.write(1, data)
"""


def run(access, targets, script, **options):
    words = script if isinstance(script, list) else remote_command.to_argv(script, shell=True)
    return execute(access, targets, words, count=len(targets), **options)


def alive(pids):
    table = psutil.process_iter(["status"])
    return [p.pid for p in table if p.pid in pids and p.info["status"] != psutil.STATUS_ZOMBIE]


def once_started(pids, count, action):
    def on_output(output):
        pids.extend(map(int, output.data.split()))
        if len(pids) == count:
            action()

    return on_output


def interrupt():
    raise KeyboardInterrupt


def test_words_arrive_as_typed(sshd, access):
    (host,) = run(access, [sshd.target()], PRINT_WORDS).hosts

    assert (host.exit_code, host.stdout, host.stderr) == (0, PRINTED, b"")


def test_a_command_starts_in_work_and_its_streams_stay_apart_and_exact(sshd, access):
    script = "head -c 5000000 /dev/urandom | tee noise; cat; pwd >/dev/stderr; exit 7"

    (host,) = run(access, [sshd.target()], script).hosts

    assert host.stdout == (sshd.work / "noise").read_bytes() and len(host.stdout) == 5_000_000
    assert (host.exit_code, host.stderr) == (7, f"{sshd.work}\n".encode())


def test_a_missing_program_is_reported_as_a_shell_would(sshd, access):
    (host,) = execute(access, [sshd.target(0)], ["nosuch", "-l"], count=1).hosts

    assert (host.exit_code, host.stderr) == (127, b"nosuch: command not found\n")


def test_a_dead_host_hides_no_other_and_the_first_failure_gives_the_code(sshd, access):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        targets = [*map(sshd.target, range(3)), sshd.target(3, port=closed.getsockname()[1])]
        result = run(access, targets, "case $TPUCTL_WORKER_ID in 1) kill -9 $$;; 2) nope;; esac")

    assert [host.exit_code for host in result.hosts] == [0, 137, 127, None]
    assert result.exit_code == 137 and result.hosts[1].stderr == b""
    assert not result.hosts[3].started and "was refused" in result.hosts[3].error.cause


def test_ctrl_c_returns_only_when_every_process_has_ended(sshd, access):
    pids, script = [], f"sh -c 'trap \"\" TERM; echo $$; exec sleep 600' & {FAMILY}"

    with pytest.raises(KeyboardInterrupt):
        run(access, [sshd.target()], script, on_output=once_started(pids, 4, interrupt))

    assert len(pids) == 4 and alive(pids) == []


def test_a_cut_connection_ends_the_command_and_does_not_run_it_again(sshd, access):
    pids, script = [], f"echo ran >>runs; {FAMILY}"

    (host,) = run(access, [sshd.target()], script, on_output=once_started(pids, 3, sshd.cut)).hosts

    assert isinstance(host.error, ConnectionLost) and host.started
    assert (sshd.work / "runs").read_text() == "ran\n"
    eventually(lambda: not alive(pids))


def test_a_laptop_that_falls_silent_ends_the_command(sshd, access, monkeypatch):
    monkeypatch.setattr(remote_command, "HEARTBEAT_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(remote_command, "HEARTBEAT_SECONDS", 600)

    assert run(access, [sshd.target()], ["sleep", "600"]).exit_code == 143


def test_a_daemon_outlives_a_command_that_ends_by_itself(sshd, access):
    script = "(until [ -e go ]; do sleep 0.05; done; touch lived) >/dev/null 2>&1 &"

    assert run(access, [sshd.target()], script).exit_code == 0
    (sshd.work / "go").touch()

    eventually((sshd.work / "lived").exists)


def test_a_connection_dropped_before_the_login_is_made_again(sshd, access):
    sshd.to_drop = 1

    assert run(access, [sshd.target()], "echo ran >>runs").exit_code == 0
    assert (len(sshd.connections), (sshd.work / "runs").read_text()) == (2, "ran\n")


def test_a_changed_host_key_is_believed_only_if_google_confirms_it(sshd, access, tmp_path):
    access.pinned = (identity(tmp_path / "old").public,)
    assert check_login(access, sshd.target()) == (USER, sshd.host_key)

    access.published, access.fresh_reads = (identity(tmp_path / "other").public,), 0
    (host,) = run(access, [sshd.target()], "touch ran").hosts

    assert isinstance(host.error, WrongHostKey) and access.fresh_reads == 1
    assert not sshd.work.exists()


def test_a_refused_key_is_explained(sshd, access, tmp_path):
    access.identity = identity(tmp_path / "stranger")

    with pytest.raises(errors.PermissionDenied, match=r"rejected tpuctl's SSH key.*Add the key"):
        check_login(access, sshd.target())


def test_the_system_ssh_gets_in_through_a_tunnel_with_what_a_trial_login_learned(sshd, access):
    access.program = SshCommand((sys.executable, "-c", RELAY, str(sshd.port), "100%"), os.environ)
    target, alias = sshd.target(through_iap=True), openssh.Alias("a.b", sshd.identity.path.parent)
    user, host_key = check_login(access, target)
    alias.trust(host_key)
    line, options = remote_command.plain(PRINT_WORDS, {}), alias.options(user, access.identity.path)

    command = openssh.command(os.environ, options, target, access.program, line, terminal=False)
    result = subprocess.run(command.argv, stdin=subprocess.DEVNULL, capture_output=True)

    assert (result.returncode, result.stdout, result.stderr) == (0, PRINTED, b"")


@pytest.mark.parametrize(
    ("said", "kind", "remedy"),
    [
        ("[4033: 'not authorized']", errors.PermissionDenied, "iap.tunnelResourceAccessor"),
        ("[4003: 'failed to connect to backend']", Unreachable, "35.235.240.0/20"),
    ],
)
def test_a_tunnel_that_fails_is_explained(sshd, access, said, kind, remedy):
    script = f'echo "ERROR: (gcloud.compute.start-iap-tunnel) Error {said}." >&2; exit 1'
    access.program = SshCommand(("/bin/sh", "-c", script), {})

    with pytest.raises(kind) as refusal:
        check_login(access, sshd.target(through_iap=True))

    assert refusal.value.cause == f"Error {said}." and remedy in refusal.value.remedy


def test_a_forwarded_port_outlasts_a_cut_and_is_freed_at_the_end(sshd, access):
    events, is_online = [], iter([True, False, True])

    def find():
        if not next(is_online):
            raise errors.Unavailable("Could not read the TPU.", cause="No network.", remedy="")
        return access, sshd.target()

    def exchange(port):
        with socket.create_connection(("127.0.0.1", port)) as near:
            near.sendall(b"ping")
            near.shutdown(socket.SHUT_WR)
            with server.accept()[0] as far:
                far.sendall(far.makefile("rb").read().upper())
            return near.makefile("rb").read()

    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        remotes = [each.getsockname()[1] for each in (server, closed)]
        listeners = [(listen(Port(0, port)), port) for port in remotes]
        forwarding = Forwarding(find, listeners, events.append)
        try:
            served, unserved = (port.local for port in forwarding.ports)
            assert exchange(served) == b"PING"
            sshd.cut()
            eventually(lambda: any(event.level == "done" for event in events))
            assert exchange(served) == b"PING"
            with socket.create_connection(("127.0.0.1", unserved)) as near:
                assert near.recv(1) == b""
        finally:
            forwarding.close()

    assert f"Nothing is listening on port {remotes[1]}" in events[-1].message
    assert [sock.fileno() for sock, _ in listeners] == [-1, -1]


@pytest.mark.parametrize("turns", range(4))
def test_a_login_that_is_cancelled_as_it_succeeds_goes_no_further(sshd, access, monkeypatch, turns):
    """Otherwise a command would start after Ctrl-C, and a copy would wait for it for ever."""

    async def log_in():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def cancel(left):
            loop.call_soon(cancel, left - 1) if left else task.cancel()

        monkeypatch.setattr(asyncssh.SSHClient, "auth_completed", lambda _: cancel(turns))
        async with Connector(access).connect(sshd.target()) as connected:
            await connected.connection.run("true")

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(log_in())


def test_a_cut_that_loses_the_end_of_the_output_is_no_success(sshd, access, monkeypatch):
    """The exit code overtakes the output that waits for a slow reader."""
    connections, processes, create = [], [], asyncssh.SSHClientConnection.create_process

    async def noted(connection, *arguments, **options):
        connections.append(connection)
        processes.append(await create(connection, *arguments, **options))
        return processes[0]

    def read_slowly(_):
        eventually(lambda: processes[0].returncode == 0)
        sshd.cut()
        eventually(connections[0].is_closed)

    monkeypatch.setattr(asyncssh.SSHClientConnection, "create_process", noted)
    script = "head -c 2700000 /dev/zero"

    (host,) = run(access, [sshd.target()], script, on_output=read_slowly).hosts

    assert isinstance(host.error, ConnectionLost) and host.exit_code is None
