"""Gives SSH connections what they need from the cloud: addresses, host keys and user names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tpuctl import errors
from tpuctl.cluster.ssh.authorize import KeyAuthorizer
from tpuctl.cluster.ssh.endpoints import HostMap, reread, stopped_error
from tpuctl.cluster.ssh.host_keys import HostKeys
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import Once
from tpuctl.protocol.formatting import hosts_in_words
from tpuctl.protocol.hosts import SSH_PORT
from tpuctl.protocol.machine_spec import slice_index
from tpuctl.session import Session
from tpuctl.ssh import iap
from tpuctl.ssh.host_cache import HostCache
from tpuctl.ssh.identity import identity
from tpuctl.ssh.target import Login, SshCommand, Target, WrongHostKey


class SshAccess:
    """An `ssh.target.HostAccess` for one machine. It makes each call to Google at most once."""

    def __init__(
        self, session: Session, host_map: HostMap, on_event: OnEvent, once: Once | None = None
    ) -> None:
        self._session, self._map, self._on_event = session, host_map, on_event
        self._once, home = once or Once(), session.settings.home
        self.identity = identity(home)
        file = f"{host_map.record.name}.{host_map.resource.slice_id}.json"
        self.cache = HostCache(home / "ssh" / session.cloud.project / file, host_map.resource.name)
        self._keys = HostKeys(session, self.cache, self._once, on_event)
        key, comment = self.identity.public, host_map.key_comment or session.owner
        self._authorizer = KeyAuthorizer(session, key, comment, self._once, on_event)

    def targets(self, workers: Iterable[int], *, internal: bool, through_iap: bool) -> list[Target]:
        targets = [self._target(worker, internal, through_iap) for worker in workers]
        hosts = self._map.hosts
        if guessed := [str(t.worker) for t in targets if not t.problem and hosts[t.worker].guessed]:
            warning = (
                f"Worker {', '.join(guessed)} has not sent a heartbeat, so the remaining VMs are "
                "numbered by name. These numbers may differ from the TPU's worker IDs."
            )
            self._on_event(Event("ssh", warning, "warning"))
        return targets

    def host_keys(self, target: Target, *, fresh: bool) -> tuple[str, ...]:
        return self._keys.of(self._map.hosts[target.worker], fresh=fresh)

    def login(self, target: Target, *, fresh: bool) -> Login:
        host = self._map.hosts[target.worker]
        cached = self.cache.get(host.id)
        if not fresh and cached.user and cached.account == self._session.cloud.account:
            return Login((cached.user,))
        return self._authorizer.authorize(host.machine)

    def tunnel(self, target: Target) -> SshCommand:
        host, cloud = self._map.hosts[target.worker], self._session.cloud
        instance = host.instance or self.cache.get(host.id).instance
        environment, zone = self._session.settings.environment, host.machine.zone
        return iap.program(environment, cloud.project, zone, instance, target.port, cloud.acting_as)

    def record_login(self, target: Target, user: str, host_key: str) -> None:
        host_id = self._map.hosts[target.worker].id
        self.cache.set_user(host_id, self._session.cloud.account, user)
        if not self.cache.get(host_id).keys:
            self.cache.set_keys(host_id, (host_key,))
            self.cache.save()

    def host_key_error(self, target: Target) -> errors.TpuctlError:
        return WrongHostKey(
            f"Refused to log in to {target.title}.",
            cause="The server's SSH host key is not this machine's. Its IP address may now "
            "belong to another machine, or someone may be intercepting the connection.",
            remedy="Try again, or add --tunnel-through-iap. If the key was trusted on first use "
            f"and Google has since repaired the host, delete {self.cache.path}.",
        )

    def stopped_error(self, target: Target) -> errors.TpuctlError | None:
        machine, host_map = self._map.hosts[target.worker].machine, self._map

        def check() -> errors.TpuctlError | None:
            try:
                with self._once.slots:
                    now = reread(self._session, machine)
            except errors.TpuctlError:
                return None
            return stopped_error(host_map.record, host_map.resource.slice_id, now)

        # Hosts that fail together share an answer, but only for two seconds.
        return self._once(("absence", machine.id, self._session.clock.time() // 2), check)

    def _target(self, worker: int, internal: bool, through_iap: bool) -> Target:
        record, resource, host = self._map.record, self._map.resource, self._map.hosts.get(worker)
        target = Target(worker, hosts_in_words(record, resource, [worker]), "", 0)
        if resource.role == "tpu" and record.tpu_specs[1:]:
            target = replace(target, slice=slice_index(resource.slice_id), in_pool=True)
        problem = stopped_error(record, resource.slice_id, host.machine if host else None)
        if problem or host is None:
            return replace(target, problem=problem)
        external = host.address.external
        return replace(
            target,
            address=external if external and not internal else host.address.internal,
            port=host.port if 0 < host.port < 65536 else SSH_PORT,
            through_iap=through_iap or not (internal or external),
            internal=internal,
        )


class ClusterAccess:
    """The `HostAccess` of one command, whose hosts may be on several slices."""

    def __init__(self, session: Session, maps: Mapping[int, HostMap], on_event: OnEvent) -> None:
        """`maps` is by slice number. The controller counts as 0."""
        once = Once()
        self._slices = {n: SshAccess(session, each, on_event, once) for n, each in maps.items()}
        self.identity = next(iter(self._slices.values())).identity

    def targets(self, workers: Sequence[int], *, internal: bool, through_iap: bool) -> list[Target]:
        return [
            target
            for access in self._slices.values()
            for target in access.targets(workers, internal=internal, through_iap=through_iap)
        ]

    def save_caches(self) -> None:
        for access in self._slices.values():
            access.cache.save()

    def host_keys(self, target: Target, *, fresh: bool) -> tuple[str, ...]:
        return self._slices[target.slice].host_keys(target, fresh=fresh)

    def login(self, target: Target, *, fresh: bool) -> Login:
        return self._slices[target.slice].login(target, fresh=fresh)

    def tunnel(self, target: Target) -> SshCommand:
        return self._slices[target.slice].tunnel(target)

    def record_login(self, target: Target, user: str, host_key: str) -> None:
        self._slices[target.slice].record_login(target, user, host_key)

    def host_key_error(self, target: Target) -> errors.TpuctlError:
        return self._slices[target.slice].host_key_error(target)

    def stopped_error(self, target: Target) -> errors.TpuctlError | None:
        return self._slices[target.slice].stopped_error(target)
