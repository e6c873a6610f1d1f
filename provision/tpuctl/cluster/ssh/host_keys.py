"""Which keys a host may show: those that it published, through Google, as guest attributes."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from tpuctl import errors
from tpuctl.cloud.ssh.access import Server
from tpuctl.cloud.ssh.oslogin import NO_GUEST_ATTRIBUTES
from tpuctl.cluster.ssh.endpoints import Seat
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import Once
from tpuctl.session import Session
from tpuctl.ssh.known import Known
from tpuctl.ssh.target import Unreachable

# Google allows ten queries a minute for a VM, and its agent may need some of them.
_PAUSE_SECONDS = 8.0
_READS_WHILE_BOOTING = 5
_READS_WHILE_THROTTLED = 9
_ALGORITHM = r"ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp(256|384|521)"


@dataclass(frozen=True)
class HostKeys:
    session: Session
    known: Known
    once: Once
    on_event: OnEvent

    def of(self, seat: Seat, *, fresh: bool) -> tuple[str, ...]:
        """Empty only where policy hides them, and this host has never been seen."""
        if not fresh and (pinned := self.known.get(seat.machine).keys):
            return pinned
        for turn in itertools.count():
            question = ("keys", seat.server.id, turn)
            try:
                published = self.once(question, partial(self._read, seat.server, turn))
            except errors.Unavailable as error:
                throttled = isinstance(error, errors.RateLimited)
                if turn + 1 >= (_READS_WHILE_THROTTLED if throttled else _READS_WHILE_BOOTING):
                    raise
                continue
            if published is None:
                return self._unconfirmed(seat)
            if seat.index in published:
                return self.known.get(seat.machine).keys
            if turn + 1 >= _READS_WHILE_BOOTING:
                break
        raise Unreachable(
            "The host has not published its SSH keys.",
            cause="Without them it cannot be told from an impostor. It may still be booting.",
            remedy="Try again in a minute. An image of your own needs Google's guest agent.",
        )

    def _read(self, server: Server, turn: int) -> set[int] | None:
        """Pin the keys of all its hosts, and say whose they were. None if policy forbids."""
        cloud = self.session.cloud
        if turn:
            self.on_event(Event("ssh", "waiting for the hosts' keys"))
            self.session.clock.sleep(_PAUSE_SECONDS)
        try:
            with self.once.slots:
                blocks = cloud.access.published(server)
        except errors.Unavailable:
            raise
        except errors.TpuctlError as error:
            if NO_GUEST_ATTRIBUTES in error.cause or self._forbidden():
                return None
            raise
        found = {index: keys for index, block in enumerate(blocks) if (keys := _keys(block))}
        for index, keys in found.items():
            self.known.pin(f"{server.id}/{index}", keys, blocks[index].get("hostname", ""))
        self.known.save()
        return None if not found and self._forbidden() else set(found)

    def _forbidden(self) -> bool:
        policies = self.session.cloud.oslogin
        return self.once("hidden", lambda: policies.enforced(NO_GUEST_ATTRIBUTES))

    def _unconfirmed(self, seat: Seat) -> tuple[str, ...]:
        pinned = self.known.get(seat.machine).keys
        warning = (
            f"The policy {NO_GUEST_ATTRIBUTES} hides the hosts' SSH keys, so each host's key is "
            "trusted on first use, and checked from then on."
        )
        if not pinned:
            self.once("first use", lambda: self.on_event(Event("ssh", warning, "warning")))
        return pinned


def _keys(attributes: Mapping[str, str]) -> tuple[str, ...]:
    """Any process on the host can write these, and they end up in a known_hosts file."""
    pairs = ((name, value.removeprefix(name).strip()) for name, value in attributes.items())
    return tuple(
        f"{name} {value}"
        for name, value in pairs
        if re.fullmatch(_ALGORITHM, name) and re.fullmatch(r"[A-Za-z0-9+/]+=*", value)
    )
