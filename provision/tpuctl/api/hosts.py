"""A cluster's hosts, over SSH. asyncssh is imported only once one of these is called."""

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict, Unpack

from tpuctl import errors
from tpuctl.cluster import discovery
from tpuctl.cluster.discovery import ClusterRef
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import aside
from tpuctl.protocol.runs import one_host
from tpuctl.session import Session
from tpuctl.ssh import remote
from tpuctl.ssh.results import CopyResult, ExecResult, HostOutput
from tpuctl.ssh.target import Target, Workers, chosen

if TYPE_CHECKING:
    from tpuctl.cluster.ssh.access import SshAccess
    from tpuctl.ssh.copying import Copier
    from tpuctl.ssh.forward import Forwarding
    from tpuctl.ssh.openssh import Alias, SshCommand

AnyPath = str | os.PathLike[str]


class HostOptions(TypedDict, total=False):
    controller: bool
    """The controller VM, in place of any worker."""
    internal_ip: bool
    """Connect to internal addresses, from inside the hosts' network."""
    tunnel_through_iap: bool
    """Go through IAP, as is done unasked for a host with no external address."""
    yes: bool
    """Consent, which another person's cluster needs."""


@dataclass(frozen=True)
class _Reached:
    gate: "SshAccess"
    targets: list[Target]
    count: int
    size: str


class Hosts:
    """The part of `Cluster` that logs in. Commands and relative paths start in ~/work."""

    _session: Session
    _ref: ClusterRef
    _on_event: OnEvent

    def exec(
        self,
        command: str | Sequence[str],
        *,
        workers: Workers | None = None,
        shell: bool = False,
        parallel: int | None = None,
        on_output: Callable[[HostOutput], object] | None = None,
        **options: Unpack[HostOptions],
    ) -> ExecResult:
        """Run a command on every worker at once, or on `parallel` at a time; on none twice.

        Its words arrive as they are, or with `shell` are joined and read by bash. A host that
        fails or cannot be reached raises nothing: see the result. Output is kept in the result,
        unless `on_output` takes it as it comes. Ctrl-C ends the remote processes.
        On a single worker of a pod, a TPU program uses that host's chips alone.
        """
        words = remote.words_of(command, shell=shell)
        if parallel is not None and parallel < 1:
            raise errors.BadInput(
                f"--parallel cannot be {parallel}.", cause="Nothing would run.", remedy="Raise it."
            )
        with self._reach(workers, "all", options) as hosts:
            from tpuctl.ssh.execute import execute

            gate, targets, count = hosts.gate, hosts.targets, hosts.count
            alone = one_host.variables(hosts.size) if len(targets) == 1 < count else {}
            return execute(
                gate,
                targets,
                words,
                count=count,
                environment=alone,
                parallel=parallel,
                on_output=on_output,
            )

    def copy_to(
        self,
        sources: AnyPath | Sequence[AnyPath],
        destination: str = ".",
        *,
        workers: Workers | None = None,
        **options: Unpack[HostOptions],
    ) -> CopyResult:
        """Copy files and folders to every worker, as `cp -r` would.

        If a host fails, the others finish; its error is then raised, with the `result`.
        """
        from tpuctl.ssh.upload import Upload

        upload = Upload(self._session.settings.folder, _paths(sources), destination)
        with self._reach(workers, "all", options) as hosts:
            return _copy(hosts, upload, "to")

    def copy_from(
        self,
        sources: str | Sequence[str],
        destination: AnyPath = ".",
        *,
        workers: Workers | None = None,
        **options: Unpack[HostOptions],
    ) -> CopyResult:
        """Copy files and folders from worker 0. It fails as `copy_to` does.

        From "all" or from several workers, each one's go in `destination`/worker-N.
        """
        with self._reach(workers, 0, options) as hosts:
            from tpuctl.ssh.download import Download

            # "all" gives the same layout on a slice of any size.
            apart = len(hosts.targets) > 1 or str(workers).lower() == "all"
            folder, (local,) = self._session.settings.folder, _paths(destination)
            return _copy(hosts, Download(folder, _paths(sources), local, apart), "from")

    @contextlib.contextmanager
    def forward(
        self, *ports: int | str, worker: int | None = None, **options: Unpack[HostOptions]
    ) -> "Iterator[Forwarding]":
        """Within the block, each port on 127.0.0.1 leads to that port on worker 0.

        A port is a number or "LOCAL:REMOTE". "0:6006" picks a free one: see the value's `ports`.
        """
        from tpuctl.ssh.forward import Forwarding
        from tpuctl.ssh.ports import Port, listen

        def find() -> "tuple[SshAccess, Target]":
            with self._reach(worker, 0, options) as hosts:
                stack.callback(hosts.gate.cache.save)
                return hosts.gate, hosts.targets[0]

        wanted = [Port.parse(port) for port in ports]
        with contextlib.ExitStack() as stack:
            listeners = [(stack.enter_context(listen(port)), port.remote) for port in wanted]
            with contextlib.closing(Forwarding(find, listeners, self._on_event)) as forwarding:
                yield forwarding

    def ssh_command(
        self,
        command: str | Sequence[str] | None = None,
        *,
        worker: int | None = None,
        shell: bool = False,
        terminal: bool = False,
        **options: Unpack[HostOptions],
    ) -> "SshCommand":
        """The system's ssh, set to log in to worker 0 or to run a command there. Call its `run`.

        `terminal` asks for one there, as a prompt needs.
        A login has been tried by the time this returns, so any failure has its explanation.
        """
        from tpuctl.ssh import openssh

        environment = self._session.settings.environment
        openssh.program(environment)
        # The host's own profile takes a login on a terminal to ~/work, and shows the banner.
        words = None if terminal else ["bash", "-l"]
        if command is not None:
            words = remote.words_of(command, shell=shell)
        with self._reach(worker, 0, options) as hosts:
            from tpuctl.ssh.execute import variables

            gate, target = hosts.gate, hosts.targets[0]
            alias, user = self._introduce(hosts, options)
            line = remote.plain(words, variables(target, hosts.count)) if words else None
            tunnel = gate.tunnel(target) if target.through_iap else None
            settings = alias.options(user, gate.identity.path)
            return openssh.command(environment, settings, target, tunnel, line, terminal=terminal)

    def ssh_config(self, **options: Unpack[HostOptions]) -> str:
        """Host blocks for every worker and the controller. They outlast a replaced slice."""
        from tpuctl.cluster.ssh.config import config

        record = discovery.with_record(self._session, self._ref).require_record()
        if not record.spec("tpu"):
            options["controller"] = True
        with self._reach(None, 0, options) as hosts:
            _, user = self._introduce(hosts, options)
        carried = (name for name, given in options.items() if given and name != "controller")
        return config(self._session, record, user, [f"--{n.replace('_', '-')}" for n in carried])

    def ssh_proxy(self, *, worker: int | None = None, **options: Unpack[HostOptions]) -> None:
        """Join standard input and output to a host's SSH port. `ssh_config` has ssh call it."""
        from tpuctl.ssh.openssh import relay

        with self._reach(worker, 0, options) as hosts:
            self._introduce(hosts, options)
        relay(hosts.gate, hosts.targets[0])

    def _introduce(self, hosts: _Reached, options: HostOptions) -> "tuple[Alias, str]":
        from tpuctl.cluster.ssh.config import alias
        from tpuctl.ssh.connect import knock

        user, host_key = knock(hosts.gate, hosts.targets[0])
        worker = None if options.get("controller") else hosts.targets[0].worker
        host = alias(self._session, self._ref.name, worker)
        host.trust(host_key)
        return host, user

    @contextlib.contextmanager
    def _reach(
        self, workers: Workers | None, default: Workers, options: HostOptions
    ) -> Iterator[_Reached]:
        from tpuctl.cluster.ssh.access import SshAccess
        from tpuctl.cluster.ssh.endpoints import locate

        session, controller = self._session, options.get("controller", False)
        internal, iap = options.get("internal_ip", False), options.get("tunnel_through_iap", False)
        _not_both("--worker", "--controller", controller and workers is not None)
        _not_both("--internal-ip", "--tunnel-through-iap", internal and iap)
        errors.require_consent(self._ref.foreign_to(session), yes=options.get("yes", False))
        locating = aside(lambda: locate(session, self._ref, "vm" if controller else "tpu"))
        # It takes about as long as Google does to answer.
        importlib.import_module("asyncssh")
        where = locating.result()
        numbers = chosen(default if workers is None else workers, where.count)
        spec = where.record.spec("tpu")
        gate = SshAccess(session, where, self._on_event)
        try:
            targets = gate.targets(numbers, internal=internal, through_iap=iap)
            yield _Reached(gate, targets, where.count, spec.machine if spec else "")
        finally:
            gate.cache.save()
            self._on_event(Event("ssh", "", "over"))


def _copy(hosts: _Reached, copier: "Copier", direction: str) -> CopyResult:
    from tpuctl.ssh.copying import copy

    result = copy(hosts.gate, hosts.targets, copier, direction)
    for host in result.hosts:
        if host.error:
            host.error.result = result
            raise host.error
    return result


def _paths(given: AnyPath | Sequence[AnyPath]) -> list[str]:
    """As text, since a Path would drop the final "/" or "/." that says what is meant."""
    paths = [os.fspath(p) for p in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not paths or not all(paths):
        raise errors.BadInput(
            "What should be copied?", cause="A path is empty.", remedy="Write . for this folder."
        )
    return paths


def _not_both(one: str, other: str, both: bool) -> None:
    if both:
        raise errors.BadInput(
            f"{one} cannot go with {other}.", cause="Each rules out the other.", remedy="Drop one."
        )
