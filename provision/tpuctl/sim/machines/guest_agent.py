"""What Google's guest agent does for SSH on one machine."""

import re
import secrets
from collections.abc import Mapping
from functools import partial

from tpuctl.sim.core.cloud import World
from tpuctl.sim.guest import Rights
from tpuctl.sim.iam.auth import Iam
from tpuctl.sim.machines import ssh_keys
from tpuctl.sim.machines.metadata_server import Identity, MetadataServer, is_on

_USER = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}")


class GuestAgent:
    """Implements `Gate`, whose methods take the simulator's lock. The others expect it held."""

    def __init__(
        self, world: World, iam: Iam, identity: Identity, metadata: MetadataServer, *, tpu: bool
    ) -> None:
        self.port: int | None = None
        """Where the machine's SSH server listens, if it has ever had one."""
        self._world = world
        self._iam = iam
        self._identity = identity
        self._metadata = metadata
        self._tpu = tpu
        self._seed = secrets.token_bytes(32)
        self._seen: Mapping[str, str] = {}

    def start(self) -> None:
        self._seen = dict(self._metadata.attributes)
        self._publish()

    def notice_change(self) -> None:
        seen = dict(self._metadata.attributes)
        self._world.after(self._world.latencies["ssh.keys"], partial(setattr, self, "_seen", seen))

    def change_host_key(self, *, publish: bool) -> None:
        self._seed = secrets.token_bytes(32)
        if publish:
            self._publish()

    def listening(self, port: int) -> None:
        self.port = port

    def host_key(self) -> bytes:
        return self._seed

    def admit(self, user: str, key: bytes) -> Rights | None:
        with self._world.present():
            project = self._world.common_metadata
            if self._world.os_login_required or is_on("enable-oslogin", self._seen, project):
                return self._by_profile(user, key)
            return self._by_metadata(user, key)

    def _by_metadata(self, user: str, key: bytes) -> Rights | None:
        # Debian's image has `PermitRootLogin no`; the TPU images are Ubuntu's.
        if not _USER.fullmatch(user) or (user == "root" and not self._tpu):
            return None
        sources = [self._seen]
        if not is_on("block-project-ssh-keys", self._seen):
            sources.append(self._world.common_metadata)
        for entry in ssh_keys.entries("\n".join(source.get("ssh-keys", "") for source in sources)):
            if (entry.user, entry.blob) == (user, key) and self._world.now < entry.expires:
                return "admin"
        return None

    def _by_profile(self, user: str, key: bytes) -> Rights | None:
        iam, account = self._iam, self._identity.account
        for email, profile in self._world.login_profiles.items():
            if profile.username != user or not profile.accepts(key, self._world.now):
                continue
            # Whoever logs in can use the machine's token.
            if account and not iam.may_act_as(email, account):
                continue
            if iam.allows(email, "compute.instances.osLogin"):
                return "admin" if iam.allows(email, "compute.instances.osAdminLogin") else "user"
        return None

    def _publish(self) -> None:
        # Working out the key takes milliseconds, which a slice of 256 hosts would notice.
        key = partial(ssh_keys.public_host_key, self._seed)
        self._metadata.publish(f"hostkeys/{ssh_keys.HOST_KEY_TYPE}", key)
        if self._identity.in_node:
            self._metadata.publish("deviceInfo/hostname", self._identity.name)
