"""Plays the simulator's machines as guests, and stands in for what Google's images add to Linux."""

import contextlib

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guest.machine import Machine
from guest.packages import AptRepository, Index
from tpuctl.sim.hosts.storage_proxy import StorageProxy
from tpuctl.sim.server import HttpServer

# As Google's guest agent does, it saves the script to the disk before it runs it.
_STARTUP_SERVICE = """\
[Unit]
Wants=network-online.target
After=network-online.target

[Service]
Type=oneshot
ExecStart=sh -ec 'cd $$(mktemp -d); cp /etc/startup-script .; exec bash ./startup-script'
KillMode=process
"""
# gcsfuse takes its endpoint only as a flag. The simulator has neither gRPC nor the XML API.
_GCSFUSE = """\
#!/bin/sh
exec /usr/bin/gcsfuse --custom-endpoint={}/storage/v1/ \\
    --enable-hns=false --experimental-enable-json-read "$@"
"""
# The guests share one network, which Docker is to leave alone.
_DOCKER = '{"bridge": "none", "iptables": false, "ip-forward": false, "ip-masq": false}'


class GuestHosts:
    """Implements the simulator's `Hosts`."""

    def __init__(self, built, folder):
        self._built, self.folder = built, folder
        self._servers = contextlib.ExitStack()
        self.index = self._serve(Index(folder / "index", built / "wheels"))
        self.apt = {
            role: self._serve(AptRepository(folder / f"apt-{role}", built / role / "apt"))
            for role in ("tpu", "controller")
        }
        self.files = {}
        """More files for the images of machines that are yet to be made: text by path."""
        self.machines = {}

    def memory_problem(self, count):
        return None

    def boot(self, guest):
        if guest not in self.machines:
            role, folder = "tpu" if guest.chips else "controller", self.folder / guest.name
            for name, text in (self._image(guest, role) | self.files).items():
                file = folder / "seed" / name.lstrip("/")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text)
                file.chmod(0o600 if "PRIVATE KEY" in text else 0o755 if text[:2] == "#!" else 0o644)
            self.machines[guest] = Machine(self._built / role / "root", folder, guest.chips)
        guest.ssh_auth.listening(22)
        self.machines[guest].switch_on()

    def halt(self, guest, *, wipe):
        if machine := self.machines.get(guest):
            machine.switch_off()
            if wipe:
                self.machines.pop(guest).destroy()

    def close(self):
        for guest in list(self.machines):
            self.halt(guest, wipe=True)
        self._servers.close()

    def _serve(self, server):
        return self._servers.enter_context(server)

    def _image(self, guest, role):
        metadata = f"127.0.0.1:{self._serve(HttpServer(guest.metadata)).port}"
        storage = StorageProxy(guest.environment["STORAGE_EMULATOR_HOST"], guest.metadata)
        variables = {
            **guest.environment,
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), metadata),
            "GCE_METADATA_ROOT": metadata,
            "STORAGE_EMULATOR_HOST": self._serve(HttpServer(storage.handle)).url,
            "PIP_INDEX_URL": self.index.simple,
            "UV_DEFAULT_INDEX": self.index.simple,
        }
        assignments = " ".join(f"{name}={value}" for name, value in variables.items())
        logins = [line.split(":", 1) for line in guest.attributes.get("ssh-keys", "").splitlines()]
        return {
            "etc/startup-script": guest.attributes["startup-script"],
            "etc/systemd/system/google-startup-scripts.service": _STARTUP_SERVICE,
            "etc/systemd/system/multi-user.target.d/google.conf": (
                "[Unit]\nWants=google-startup-scripts.service\n"
            ),
            "etc/systemd/system.conf.d/simulator.conf": (
                f"[Manager]\nDefaultEnvironment={assignments}\n"
            ),
            "etc/hostname": f"{role}\n",
            "etc/hosts": f"127.0.0.1 localhost {role}\n",
            "etc/resolv.conf": "nameserver 127.0.0.1\n",
            "etc/apt/sources.list": f"deb [trusted=yes] {self.apt[role].url} ./\n",
            "usr/local/bin/gcsfuse": _GCSFUSE.format(variables["STORAGE_EMULATOR_HOST"]),
            "etc/docker/daemon.json": _DOCKER,
            "etc/ssh/sshd_config.d/google.conf": (
                f"ListenAddress {guest.address}\nAuthorizedKeysFile /etc/ssh/keys/%u\n"
            ),
            "etc/ssh/ssh_host_ed25519_key": _private_key(guest.ssh_auth.host_key()),
            **{
                f"etc/ssh/keys/{user}": "".join(f"{k}\n" for name, k in logins if name == user)
                for user, _ in logins
            },
        }


def _private_key(seed):
    key = Ed25519PrivateKey.from_private_bytes(seed)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
    return key.private_bytes(*form, serialization.NoEncryption()).decode()
