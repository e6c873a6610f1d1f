"""Opens an SSH connection to a host. All retries happen here, before any command is sent."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import asyncssh

from tpuctl.errors import PermissionDenied, TpuctlError
from tpuctl.ssh import sockets
from tpuctl.ssh.event_loop import CallInCaller, blocking, run
from tpuctl.ssh.target import ConnectionLost, HostAccess, Target, Unreachable

CONNECTION_ERRORS = (asyncssh.Error, OSError)

_MAX_HANDSHAKES = 32
# Each is a gcloud, which takes a second of CPU to start.
_MAX_TUNNEL_HANDSHAKES = 6
_LOGIN_SECONDS = 45.0
_RECONNECT_PAUSES = (0.25, 1.0)
_MAX_PAUSE = 4.0
_ALGORITHMS = {
    "ssh-ed25519": ["ssh-ed25519"],
    **{f"ecdsa-sha2-nistp{bits}": [f"ecdsa-sha2-nistp{bits}"] for bits in (256, 384, 521)},
    "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256"],
}


@dataclass(frozen=True)
class Connected:
    connection: asyncssh.SSHClientConnection
    user: str
    host_key: str


class _HostKeyChecker(asyncssh.SSHClient):
    def __init__(self, trusted: Sequence[str]) -> None:
        self._trusted, self.presented = trusted, ""

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        # A long connection exchanges keys again, and the host key must not change.
        trusted = [self.presented] if self.presented else self._trusted
        self.presented = " ".join(key.export_public_key().decode().split()[:2])
        return not trusted or self.presented in trusted


class _AttemptFailed(Exception):
    def __init__(self, error: TpuctlError, *, retryable: bool) -> None:
        self.error, self.retryable = error, retryable


class Connector:
    def __init__(self, access: HostAccess) -> None:
        self._access = access
        self._keys = asyncssh.load_keypairs([asyncssh.read_private_key(access.identity.path)])
        self._direct = asyncio.Semaphore(_MAX_HANDSHAKES)
        self._tunneled = asyncio.Semaphore(_MAX_TUNNEL_HANDSHAKES)

    @contextlib.asynccontextmanager
    async def connect(self, target: Target) -> AsyncIterator[Connected]:
        if target.problem:
            raise target.problem
        async with contextlib.AsyncExitStack() as stack:
            try:
                connected = await self._log_in(target, stack)
            except Unreachable as error:
                raise (
                    await blocking(lambda: self._access.stopped_error(target)) or error
                ) from None
            self._access.record_login(target, connected.user, connected.host_key)
            yield connected

    async def connection_lost(self, target: Target, consequence: str) -> TpuctlError:
        gone = await blocking(lambda: self._access.stopped_error(target))
        cause = gone.cause if gone else "The network failed, or the host shut down."
        return ConnectionLost(
            f"Lost the connection to {target.title}.",
            cause=f"{cause} {consequence}".strip(),
            remedy=gone.remedy if gone else "`tpuctl status` shows whether the TPU was preempted.",
        )

    async def _log_in(self, target: Target, stack: contextlib.AsyncExitStack) -> Connected:
        access, clock = self._access, asyncio.get_running_loop()
        keys, login = await asyncio.gather(
            blocking(lambda: access.host_keys(target, fresh=False)),
            blocking(lambda: access.login(target, fresh=False)),
        )
        since, denials, drops, reread = clock.time(), 0, iter(_RECONNECT_PAUSES), False
        while True:
            try:
                user = login.users[denials % len(login.users)]
                return await self._attempt(target, keys, user, stack)
            except asyncssh.HostKeyNotVerifiable:
                # A repaired host has new keys.
                fresh = (
                    () if reread else await blocking(lambda: access.host_keys(target, fresh=True))
                )
                if not fresh or fresh == keys:
                    raise access.host_key_error(target) from None
                keys, reread = fresh, True
            except asyncssh.PermissionDenied:
                if login.wait_seconds is None:
                    login = await blocking(lambda: access.login(target, fresh=True))
                    since = clock.time()
                    continue
                rounds, within = divmod(denials := denials + 1, len(login.users))
                if not within and clock.time() - since >= login.wait_seconds:
                    raise PermissionDenied(
                        f"Could not log in to {target.title}.",
                        cause=f"The host rejected tpuctl's SSH key for the user {login.users[0]}.",
                        remedy=login.remedy,
                    ) from None
                await asyncio.sleep(0 if within else min(rounds / 2, _MAX_PAUSE))
            except _AttemptFailed as failure:
                if not failure.retryable or (pause := next(drops, None)) is None:
                    raise failure.error from None
                await asyncio.sleep(pause)

    async def _attempt(
        self, target: Target, keys: Sequence[str], user: str, keep: contextlib.AsyncExitStack
    ) -> Connected:
        opening = (
            sockets.tunneled(self._access.tunnel(target))
            if target.through_iap
            else sockets.direct(target)
        )
        slots, opened = self._tunneled if target.through_iap else self._direct, None
        async with contextlib.AsyncExitStack() as stack:
            try:
                # Outside the slots, or hosts behind a firewall would time out one after another.
                opened = None if target.through_iap else await stack.enter_async_context(opening)
                # Not asyncssh's own time limit, whose `wait_for` can lose a cancellation.
                async with slots, asyncio.timeout(_LOGIN_SECONDS):
                    opened = opened or await stack.enter_async_context(opening)
                    connected = await self._handshake(opened, keys, user)
            except (asyncssh.HostKeyNotVerifiable, asyncssh.PermissionDenied):
                raise
            except CONNECTION_ERRORS as error:
                message = await opened.tunnel_error() if opened else ""
                # sshd drops new connections at random while many others are logging in.
                retryable = (
                    isinstance(error, ConnectionError | asyncssh.ConnectionLost) and not message
                )
                raise _AttemptFailed(
                    sockets.explain(target, error, message), retryable=retryable
                ) from error
            stack.push_async_callback(_close, connected.connection)
            keep.push_async_exit(stack.pop_all())
            return connected

    async def _handshake(
        self, opened: sockets.HostSocket, keys: Sequence[str], user: str
    ) -> Connected:
        checker, pinned = _HostKeyChecker(keys), {key.split()[0] for key in keys}
        kinds = sorted(_ALGORITHMS, key=lambda kind: kind not in pinned)
        connection = await asyncssh.connect(
            # Only a label, which asyncssh would otherwise ask of the socket.
            "host",
            sock=opened.socket,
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
            keepalive_interval=10,
            keepalive_count_max=4,
        )
        return Connected(connection, user, checker.presented)


async def _close(connection: asyncssh.SSHClientConnection) -> None:
    connection.close()
    await connection.wait_closed()


def check_login(access: HostAccess, target: Target) -> tuple[str, str]:
    """Log in and disconnect. Return the user and the host key, for the system's ssh to use."""

    async def log_in(_: CallInCaller) -> tuple[str, str]:
        async with Connector(access).connect(target) as connected:
            return connected.user, connected.host_key

    return run(log_in)
