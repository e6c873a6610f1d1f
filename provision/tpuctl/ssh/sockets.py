"""A socket to a host's SSH port, direct or through a tunnel, and what its failures mean."""

import asyncio
import contextlib
import errno
import os
import re
import signal
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from subprocess import PIPE

from tpuctl.errors import PermissionDenied, TpuctlError
from tpuctl.ssh.event_loop import pump
from tpuctl.ssh.target import SshCommand, Target, Unreachable

CONNECT_SECONDS = 12.0
IAP_RANGE = "35.235.240.0/20"
_EXIT_SECONDS = 3.0


@dataclass(frozen=True)
class HostSocket:
    socket: socket.socket
    stderr: "asyncio.Task[bytes] | None" = None
    """What a tunnel's program writes to its standard error."""

    async def tunnel_error(self) -> str:
        if self.stderr is None:
            return ""
        await asyncio.wait([self.stderr], timeout=_EXIT_SECONDS)
        message = self.stderr.result().decode(errors="replace") if self.stderr.done() else ""
        errors = re.findall(r"ERROR: (?:\(\S+\) )?(.*)", message)
        return str((errors or message.strip().splitlines() or [""])[-1])


@contextlib.asynccontextmanager
async def direct(target: Target) -> AsyncIterator[HostSocket]:
    """The caller must close the socket."""
    sock = socket.socket(socket.AF_INET6 if ":" in target.address else socket.AF_INET)
    try:
        sock.setblocking(False)
        async with asyncio.timeout(CONNECT_SECONDS):
            await asyncio.get_running_loop().sock_connect(sock, (target.address, target.port))
    except BaseException:
        sock.close()
        raise
    yield HostSocket(sock)


@contextlib.asynccontextmanager
async def tunneled(program: SshCommand) -> AsyncIterator[HostSocket]:
    # Pipes, as ssh gives it: gcloud makes its input non-blocking, which a shared socket would
    # pass on to its output. In a session of its own, it survives Ctrl-C, so we can clean up.
    process = await asyncio.create_subprocess_exec(
        *program.argv,
        env=program.environment,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        start_new_session=True,
    )
    assert process.stdin and process.stdout and process.stderr
    near, far = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=far)
    stderr = asyncio.create_task(process.stderr.read())
    pumps = map(asyncio.create_task, (pump(reader, process.stdin), pump(process.stdout, writer)))
    tasks = [*pumps, stderr]
    try:
        yield HostSocket(near, stderr)
    finally:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        writer.close()
        process.stdin.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                await process.communicate()


def explain(target: Target, error: Exception, tunnel_error: str = "") -> TpuctlError:
    problem, port = f"Cannot connect to {target.title}.", target.port
    if target.through_iap:
        return _explain_tunnel(target, tunnel_error or "The tunnel closed or timed out.")
    number = getattr(error, "errno", None)
    if isinstance(error, TimeoutError) or number in (errno.ENETUNREACH, errno.EHOSTUNREACH):
        timed_out = isinstance(error, TimeoutError)
        cause = (
            f"The connection to port {port} timed out. A firewall is probably blocking it."
            if timed_out
            else "There is no route from this computer to its IP address."
        )
        remedy = "Check this computer's network and VPN, or add --tunnel-through-iap."
        if target.internal:
            remedy = "--internal-ip works only inside the hosts' network. From outside, remove it."
        elif timed_out:
            command = _firewall_command("YOUR_IP/32", port)
            remedy = f"Add --tunnel-through-iap, or allow SSH from your address: {command}."
        return Unreachable(problem, cause=cause, remedy=remedy)
    return Unreachable(
        problem,
        cause=f"The connection to port {port} was refused."
        if isinstance(error, ConnectionRefusedError)
        else f"The connection failed before login: {str(error).rstrip('.')}.",
        remedy="The host may be booting or shutting down. Check `tpuctl status`, and try again.",
    )


def _explain_tunnel(target: Target, message: str) -> TpuctlError:
    problem = f"Cannot connect to {target.title} through IAP."
    if re.search(r"\b4033\b|not authorized", message):
        remedy = "The account that gcloud uses needs roles/iap.tunnelResourceAccessor."
        return PermissionDenied(problem, cause=message, remedy=remedy)
    remedy = (
        f"A firewall rule must allow SSH from IAP: {_firewall_command(IAP_RANGE, target.port)}."
    )
    if not re.search(r"\b4003\b|failed to connect to backend", message):
        remedy = f"Check that gcloud is logged in, with `gcloud auth list`. {remedy}"
    return Unreachable(problem, cause=message, remedy=remedy)


def _firewall_command(source: str, port: int) -> str:
    return (
        f"`gcloud compute firewall-rules create allow-ssh --network NETWORK --allow tcp:{port} "
        f"--source-ranges {source}`"
    )
