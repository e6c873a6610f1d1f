"""Logs in to a host. Every retry is here, before anything has been asked of the host."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import asyncssh

from tpuctl.errors import PermissionDenied, TpuctlError
from tpuctl.ssh import wire
from tpuctl.ssh.loop import Hand, blocking, run
from tpuctl.ssh.target import ConnectionLost, Gate, Target, Unreachable

BROKEN = (asyncssh.Error, OSError)

_HANDSHAKES = 32
# Each is a gcloud, which takes a second of CPU to start.
_TUNNEL_HANDSHAKES = 6
_LOGIN_SECONDS = 45.0
_PAUSES_AFTER_A_DROP = (0.25, 1.0)
_LONGEST_PAUSE = 4.0
_ALGORITHMS = {
    "ssh-ed25519": ["ssh-ed25519"],
    **{f"ecdsa-sha2-nistp{bits}": [f"ecdsa-sha2-nistp{bits}"] for bits in (256, 384, 521)},
    "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256"],
}


@dataclass(frozen=True)
class Link:
    connection: asyncssh.SSHClientConnection
    user: str
    host_key: str


class _Checker(asyncssh.SSHClient):
    def __init__(self, trusted: Sequence[str]) -> None:
        self._trusted, self.shown = trusted, ""

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        # A long connection exchanges keys again, and the first must then still hold.
        trusted = [self.shown] if self.shown else self._trusted
        self.shown = " ".join(key.export_public_key().decode().split()[:2])
        return not trusted or self.shown in trusted


class _Failed(Exception):
    def __init__(self, error: TpuctlError, *, passing: bool) -> None:
        self.error, self.passing = error, passing


class Dialler:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._keys = asyncssh.load_keypairs([asyncssh.read_private_key(gate.identity.path)])
        self._direct = asyncio.Semaphore(_HANDSHAKES)
        self._tunnelled = asyncio.Semaphore(_TUNNEL_HANDSHAKES)

    @contextlib.asynccontextmanager
    async def link(self, target: Target) -> AsyncIterator[Link]:
        if target.problem:
            raise target.problem
        async with contextlib.AsyncExitStack() as stack:
            try:
                link = await self._log_in(target, stack)
            except Unreachable as error:
                raise (await blocking(lambda: self._gate.absence(target)) or error) from None
            self._gate.admitted(target, link.user, link.host_key)
            yield link

    async def loss(self, target: Target, consequence: str) -> TpuctlError:
        gone = await blocking(lambda: self._gate.absence(target))
        cause = gone.cause if gone else "The network failed, or the host went down."
        return ConnectionLost(
            f"Lost the connection to {target.title}.",
            cause=f"{cause} {consequence}".strip(),
            remedy=gone.remedy if gone else "`tpuctl status` shows whether it was preempted.",
        )

    async def _log_in(self, target: Target, stack: contextlib.AsyncExitStack) -> Link:
        gate, clock = self._gate, asyncio.get_running_loop()
        keys, login = await asyncio.gather(
            blocking(lambda: gate.host_keys(target, fresh=False)),
            blocking(lambda: gate.login(target, fresh=False)),
        )
        since, refusals, drops, reread = clock.time(), 0, iter(_PAUSES_AFTER_A_DROP), False
        while True:
            try:
                user = login.users[refusals % len(login.users)]
                return await self._attempt(target, keys, user, stack)
            except asyncssh.HostKeyNotVerifiable:
                # A repaired host has new keys.
                fresh = () if reread else await blocking(lambda: gate.host_keys(target, fresh=True))
                if not fresh or fresh == keys:
                    raise gate.mismatch(target) from None
                keys, reread = fresh, True
            except asyncssh.PermissionDenied:
                if login.patience is None:
                    login = await blocking(lambda: gate.login(target, fresh=True))
                    since = clock.time()
                    continue
                rounds, within = divmod(refusals := refusals + 1, len(login.users))
                if not within and clock.time() - since >= login.patience:
                    raise PermissionDenied(
                        f"Could not log in to {target.title}.",
                        cause=f"It refused tpuctl's SSH key for the user {login.users[0]}.",
                        remedy=login.remedy,
                    ) from None
                await asyncio.sleep(0 if within else min(rounds / 2, _LONGEST_PAUSE))
            except _Failed as failure:
                if not failure.passing or (pause := next(drops, None)) is None:
                    raise failure.error from None
                await asyncio.sleep(pause)

    async def _attempt(
        self, target: Target, keys: Sequence[str], user: str, keep: contextlib.AsyncExitStack
    ) -> Link:
        opening = (
            wire.tunnelled(self._gate.tunnel(target)) if target.through_iap else wire.direct(target)
        )
        slots, line = self._tunnelled if target.through_iap else self._direct, None
        async with contextlib.AsyncExitStack() as stack:
            try:
                # Outside the slots, or hosts behind a firewall would wait for it in turns.
                line = None if target.through_iap else await stack.enter_async_context(opening)
                async with slots:
                    line = line or await stack.enter_async_context(opening)
                    link = await self._handshake(line, keys, user)
            except (asyncssh.HostKeyNotVerifiable, asyncssh.PermissionDenied):
                raise
            except BROKEN as error:
                said = await line.last_words() if line else ""
                # sshd drops newcomers at random while many others are logging in.
                passing = isinstance(error, ConnectionError | asyncssh.ConnectionLost) and not said
                raise _Failed(wire.explain(target, error, said), passing=passing) from error
            stack.push_async_callback(_hang_up, link.connection)
            keep.push_async_exit(stack.pop_all())
            return link

    async def _handshake(self, line: wire.Wire, keys: Sequence[str], user: str) -> Link:
        checker, pinned = _Checker(keys), {key.split()[0] for key in keys}
        kinds = sorted(_ALGORITHMS, key=lambda kind: kind not in pinned)
        connection = await asyncssh.connect(
            # Only a label, which asyncssh would otherwise ask of the socket.
            "host",
            sock=line.socket,
            username=user,
            client_factory=lambda: checker,
            client_keys=self._keys,
            # Empty lists leave the decision to the checker. None would accept any key.
            known_hosts=([], [], []),
            server_host_key_algs=[name for kind in kinds for name in _ALGORITHMS[kind]],
            config=None,
            agent_path=None,
            gss_host=None,
            x509_trusted_certs=None,
            preferred_auth="publickey",
            # Several times as fast here as the default, ChaCha20.
            encryption_algs="^aes128-gcm@openssh.com",
            compression_algs=None,
            connect_timeout=_LOGIN_SECONDS,
            keepalive_interval=10,
            keepalive_count_max=4,
        )
        return Link(connection, user, checker.shown)


async def _hang_up(connection: asyncssh.SSHClientConnection) -> None:
    connection.close()
    await connection.wait_closed()


def knock(gate: Gate, target: Target) -> tuple[str, str]:
    """Log in and leave. Return the user and the host key, with which ssh will get in too."""

    async def visit(_: Hand) -> tuple[str, str]:
        async with Dialler(gate).link(target) as link:
            return link.user, link.host_key

    return run(visit)
