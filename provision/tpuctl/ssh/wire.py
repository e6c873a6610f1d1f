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
from tpuctl.ssh.loop import pump
from tpuctl.ssh.target import Program, Target, Unreachable

CONNECT_SECONDS = 12.0
IAP_RANGE = "35.235.240.0/20"
_LAST_WORDS_SECONDS = 3.0


@dataclass(frozen=True)
class Wire:
    socket: socket.socket
    complaint: "asyncio.Task[bytes] | None" = None
    """What a tunnel's program writes to its standard error."""

    async def last_words(self) -> str:
        if self.complaint is None:
            return ""
        await asyncio.wait([self.complaint], timeout=_LAST_WORDS_SECONDS)
        said = self.complaint.result().decode(errors="replace") if self.complaint.done() else ""
        errors = re.findall(r"ERROR: (?:\(\S+\) )?(.*)", said)
        return str((errors or said.strip().splitlines() or [""])[-1])


@contextlib.asynccontextmanager
async def direct(target: Target) -> AsyncIterator[Wire]:
    """The socket passes to whoever uses it, who must close it."""
    plug = socket.socket(socket.AF_INET6 if ":" in target.address else socket.AF_INET)
    try:
        plug.setblocking(False)
        async with asyncio.timeout(CONNECT_SECONDS):
            await asyncio.get_running_loop().sock_connect(plug, (target.address, target.port))
    except BaseException:
        plug.close()
        raise
    yield Wire(plug)


@contextlib.asynccontextmanager
async def tunnelled(program: Program) -> AsyncIterator[Wire]:
    # Pipes, as ssh gives it: gcloud makes its input non-blocking, which a shared socket would
    # pass on to its output. In a session of its own, it outlives Ctrl-C to carry the clean-up.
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
    complaint = asyncio.create_task(process.stderr.read())
    pumps = map(asyncio.create_task, (pump(reader, process.stdin), pump(process.stdout, writer)))
    tasks = [*pumps, complaint]
    try:
        yield Wire(near, complaint)
    finally:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        writer.close()
        process.stdin.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), _LAST_WORDS_SECONDS)


def explain(target: Target, error: Exception, tunnel_said: str = "") -> TpuctlError:
    problem, port = f"Cannot reach {target.title}.", target.port
    if target.through_iap:
        return _of_tunnel(target, tunnel_said or "The tunnel closed, or nothing came through it.")
    number = getattr(error, "errno", None)
    if isinstance(error, TimeoutError) or number in (errno.ENETUNREACH, errno.EHOSTUNREACH):
        timed_out = isinstance(error, TimeoutError)
        cause = (
            f"Port {port} did not answer, which usually means a firewall, here or at Google."
            if timed_out
            else "There is no route from this computer to its address."
        )
        remedy = "Check this computer's network and VPN, or add --tunnel-through-iap."
        if target.internal:
            remedy = "--internal-ip works only inside the hosts' network. Elsewhere, leave it out."
        elif timed_out:
            remedy = f"Add --tunnel-through-iap, or let yourself in: {_rule('YOUR_IP/32', port)}."
        return Unreachable(problem, cause=cause, remedy=remedy)
    return Unreachable(
        problem,
        cause=f"Nothing is listening on its port {port}."
        if isinstance(error, ConnectionRefusedError)
        else f"The connection broke before the login: {str(error).rstrip('.')}.",
        remedy="It may be booting, or going down. Try again; `tpuctl status` shows how it is.",
    )


def _of_tunnel(target: Target, said: str) -> TpuctlError:
    problem = f"Cannot reach {target.title} through IAP."
    if re.search(r"\b4033\b|not authorized", said):
        remedy = "The account that gcloud uses needs roles/iap.tunnelResourceAccessor."
        return PermissionDenied(problem, cause=said, remedy=remedy)
    remedy = f"A firewall rule must let IAP in: {_rule(IAP_RANGE, target.port)}."
    if not re.search(r"\b4003\b|failed to connect to backend", said):
        remedy = f"Check that gcloud is logged in, with `gcloud auth list`. {remedy}"
    return Unreachable(problem, cause=said, remedy=remedy)


def _rule(source: str, port: int) -> str:
    return (
        f"`gcloud compute firewall-rules create allow-ssh --network NETWORK --allow tcp:{port} "
        f"--source-ranges {source}`"
    )
