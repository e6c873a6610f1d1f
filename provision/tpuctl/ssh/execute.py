"""Runs one command on many hosts at once, and on each at most once."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import asyncssh

from tpuctl.errors import TpuctlError
from tpuctl.ssh import event_loop, remote_command
from tpuctl.ssh.connect import CONNECTION_ERRORS, Connector
from tpuctl.ssh.results import ExecResult, HostOutput, HostResult, Stream
from tpuctl.ssh.target import HostAccess, Target

_STOP_SECONDS = remote_command.GRACE_SECONDS + 7.0

Process = asyncssh.SSHClientProcess[bytes]


def execute(
    access: HostAccess,
    targets: Sequence[Target],
    argv: Sequence[str],
    *,
    count: int,
    label_always: bool = False,
    environment: Mapping[str, str] | None = None,
    parallel: int | None = None,
    on_output: Callable[[HostOutput], object] | None = None,
) -> ExecResult:
    """`count` is how many workers a slice has. Output is kept unless `on_output` takes it."""

    async def on_all_hosts(call_in_caller: event_loop.CallInCaller) -> ExecResult:
        # Unbounded unless asked, since the hosts of a TPU program wait for each other.
        slots = asyncio.Semaphore(parallel or len(targets))
        command = _Command(
            Connector(access),
            argv,
            count,
            environment or {},
            len(targets) == 1 and not label_always,
            slots,
            call_in_caller,
            on_output,
        )
        return ExecResult(tuple(await event_loop.gather(*map(command.run_on, targets))))

    return event_loop.run(on_all_hosts)


def variables(target: Target, count: int) -> dict[str, int]:
    return {
        "TPUCTL_WORKER_ID": target.worker,
        "TPUCTL_NUM_WORKERS": count,
        "TPUCTL_POOL_SLICE": target.slice,
    }


@dataclass(frozen=True)
class _Command:
    connector: Connector
    argv: Sequence[str]
    count: int
    environment: Mapping[str, str]
    alone: bool
    slots: asyncio.Semaphore
    call_in_caller: event_loop.CallInCaller
    on_output: Callable[[HostOutput], object] | None

    async def run_on(self, target: Target) -> HostResult:
        try:
            async with self.slots, self.connector.connect(target) as connected:
                result = await self._run(connected.connection, target)
        except TpuctlError as error:
            return HostResult(target.worker, None, started=False, error=error, slice=target.slice)
        if result.exit_code is None:
            consequence = "The command was not retried, because it may already have run."
            return replace(result, error=await self.connector.connection_lost(target, consequence))
        return result

    async def _run(self, connection: asyncssh.SSHClientConnection, target: Target) -> HostResult:
        settings = {**variables(target, self.count), **self.environment}
        line = remote_command.with_watchdog(self.argv, settings, secrets.token_hex(8))
        out, err, code = bytearray(), bytearray(), None
        with contextlib.suppress(*CONNECTION_ERRORS):
            process: Process = await connection.create_process(line, encoding=None)
            heartbeats = asyncio.create_task(_send_heartbeats(process))
            try:
                whole = await event_loop.gather(
                    self._relay(target, "stdout", process.stdout, out),
                    self._relay(target, "stderr", process.stderr, err),
                )
                await process.wait_closed()
            except asyncio.CancelledError:
                await _stop(process)
                raise
            finally:
                heartbeats.cancel()
            # The exit code can arrive before the end of the output.
            code = process.returncode if all(whole) else None
        code = 128 - code if code and code < 0 else code
        return HostResult(target.worker, code, bytes(out), bytes(err), slice=target.slice)

    async def _relay(
        self, target: Target, stream: Stream, source: event_loop.Reader, kept: bytearray
    ) -> bool:
        """Return whether it reached the end. Raising would drop the rest of the other stream."""
        with contextlib.suppress(*CONNECTION_ERRORS):
            while data := await source.read(event_loop.CHUNK_BYTES):
                if self.on_output:
                    output = HostOutput(
                        target.worker, stream, data, self.alone, target.slice, target.label
                    )
                    await self.call_in_caller(partial(self.on_output, output))
                else:
                    kept += data
            return True
        return False


async def _send_heartbeats(process: Process) -> None:
    with contextlib.suppress(*CONNECTION_ERRORS):
        while True:
            await asyncio.sleep(remote_command.HEARTBEAT_SECONDS)
            process.stdin.write(b"\n")


async def _stop(process: Process) -> None:
    """Tell the remote watchdog, and wait for it, so that the TPU is free when tpuctl returns."""

    async def discard(source: event_loop.Reader) -> None:
        while await source.read(event_loop.CHUNK_BYTES):
            pass

    with contextlib.suppress(*CONNECTION_ERRORS):
        process.stdin.write_eof()
        async with asyncio.timeout(_STOP_SECONDS):
            await event_loop.gather(discard(process.stdout), discard(process.stderr))
            await process.wait_closed()
