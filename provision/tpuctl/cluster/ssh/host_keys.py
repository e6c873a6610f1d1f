"""Gets the hosts' SSH host keys, which they publish through Google as guest attributes."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from tpuctl import errors
from tpuctl.cloud.api_error import google_message
from tpuctl.cloud.models import Machine
from tpuctl.cluster.ssh.authorize import policy_enforced
from tpuctl.cluster.ssh.endpoints import Host, host_id
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import Once
from tpuctl.session import Session
from tpuctl.ssh.host_cache import HostCache
from tpuctl.ssh.target import Unreachable

_NO_GUEST_ATTRIBUTES = "compute.disableGuestAttributesAccess"
# Google allows ten queries a minute for a VM, and its agent may need some of them.
_PAUSE_SECONDS = 8.0
_READS_WHILE_BOOTING = 5
_READS_WHILE_THROTTLED = 9
_ALGORITHM = r"ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp(256|384|521)"


@dataclass(frozen=True)
class HostKeys:
    session: Session
    cache: HostCache
    once: Once
    on_event: OnEvent

    def of(self, host: Host, *, fresh: bool) -> tuple[str, ...]:
        """Empty only where policy hides them, and this host has never been seen."""
        if not fresh and (pinned := self.cache.get(host.id).keys):
            return pinned
        for attempt in itertools.count():
            key = ("keys", host.machine.id, attempt)
            try:
                published = self.once(key, partial(self._read, host.machine, attempt))
            except errors.Unavailable as error:
                throttled = isinstance(error, errors.RateLimited)
                if attempt + 1 >= (_READS_WHILE_THROTTLED if throttled else _READS_WHILE_BOOTING):
                    raise
                continue
            if published is None:
                return self._trust_on_first_use(host)
            if host.index in published:
                return self.cache.get(host.id).keys
            if attempt + 1 >= _READS_WHILE_BOOTING:
                break
        raise Unreachable(
            "The host has not published its SSH host keys.",
            cause="tpuctl needs them to verify the host's identity. It may still be booting.",
            remedy="Try again in a minute. A custom image must include Google's guest agent.",
        )

    def _read(self, machine: Machine, attempt: int) -> set[int] | None:
        """Store all its hosts' keys, and return which hosts had any. None if policy forbids."""
        if attempt:
            self.on_event(Event("ssh", "waiting for the SSH host keys"))
            self.session.clock.sleep(_PAUSE_SECONDS)
        api = self.session.cloud.hosts_api(machine.provisioner)
        # A node's host also publishes its VM's name, in another namespace. gcloud asks likewise.
        namespace = "" if machine.is_node else "hostkeys"
        try:
            with self.once.slots:
                blocks = api.guest_attributes(machine.zone, machine.name, namespace, retry=False)
        except errors.Unavailable:
            raise
        except errors.TpuctlError as error:
            if _NO_GUEST_ATTRIBUTES in google_message(error) or self._forbidden():
                return None
            raise
        found = {index: keys for index, block in enumerate(blocks) if (keys := _keys(block))}
        for index, keys in found.items():
            self.cache.set_keys(host_id(machine, index), keys, blocks[index].get("hostname", ""))
        self.cache.save()
        return None if not found and self._forbidden() else set(found)

    def _forbidden(self) -> bool:
        return self.once("hidden", lambda: policy_enforced(self.session, _NO_GUEST_ATTRIBUTES))

    def _trust_on_first_use(self, host: Host) -> tuple[str, ...]:
        pinned = self.cache.get(host.id).keys
        warning = (
            f"Organization policy {_NO_GUEST_ATTRIBUTES} hides the SSH host keys, so each "
            "host's key is trusted on first use, and verified from then on."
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
