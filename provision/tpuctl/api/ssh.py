"""`Cluster`'s SSH methods: exec, copy, forward and ssh. asyncssh is imported on first use."""

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict, Unpack

from tpuctl import errors
from tpuctl.cluster import lookup
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import in_background
from tpuctl.protocol.runs import enter, one_host
from tpuctl.session import Session
from tpuctl.ssh import remote_command
from tpuctl.ssh.results import CopyResult, ExecResult, HostOutput
from tpuctl.ssh.target import SshCommand, Target, Workers, is_all, select_slices, select_workers

if TYPE_CHECKING:
    from tpuctl.api.run import Run
    from tpuctl.cluster.ssh.access import ClusterAccess
    from tpuctl.ssh.copying import Copier
    from tpuctl.ssh.forward import Forwarding
    from tpuctl.ssh.openssh import Alias

AnyPath = str | os.PathLike[str]


class HostOptions(TypedDict, total=False):
    controller: bool
    """The controller VM, in place of any worker."""
    internal_ip: bool
    """Connect to internal addresses, from inside the hosts' network."""
    tunnel_through_iap: bool
    """Go through IAP, which is the default for a host with no external address."""
    yes: bool
    """Required for another person's cluster."""


@dataclass(frozen=True)
class _Selection:
    access: "ClusterAccess"
    targets: list[Target]
    count: int
    size: str
    workers: list[int]
    """Those that were chosen on each slice."""
    by_slice: bool
    """Several slices were asked for, even if only one is up."""
    run_id: str
    """Of the run whose hosts these are, or ""."""


class Hosts:
    """The part of `Cluster` that logs in. Commands and relative paths start in ~/work.

    On a pool they use the first slice that is up, unless `slice` or `slices` says otherwise.
    """

    _session: Session
    _ref: ClusterRef
    _on_event: OnEvent

    if TYPE_CHECKING:

        def find_run(self, which: str | int | None = None) -> "Run": ...

    def exec(
        self,
        command: str | Sequence[str],
        *,
        workers: Workers | None = None,
        slices: Workers | None = None,
        run: str | int | None = None,
        shell: bool = False,
        parallel: int | None = None,
        on_output: Callable[[HostOutput], object] | None = None,
        **options: Unpack[HostOptions],
    ) -> ExecResult:
        """Run a command on every worker at once, or on `parallel` at a time. It is never retried.

        Arguments are passed unchanged, or with `shell` are joined and run by bash. A host that
        fails or cannot be reached raises nothing: see the result. Output is kept in the result,
        unless `on_output` takes it as it comes. Ctrl-C ends the remote processes.
        On a single worker of a pod, a TPU program uses that host's chips alone.
        `slices` is like `workers`, for a pool. The default is its first slice that is up.
        With `run`, it starts on that run's hosts, in its folder and environment.
        """
        argv = remote_command.to_argv(command, shell=shell)
        if parallel is not None and parallel < 1:
            raise errors.BadInput(
                f"--parallel cannot be {parallel}.",
                cause="It is the number of hosts that run the command at once.",
                remedy="Use 1 or more.",
            )
        with self._select(slices, workers, "all", options, run) as hosts:
            from tpuctl.ssh.execute import execute

            argv = enter.in_run(hosts.run_id, argv) if hosts.run_id else argv
            access, targets, count = hosts.access, hosts.targets, hosts.count
            alone = one_host.variables(hosts.size) if len(hosts.workers) == 1 < count else {}
            return execute(
                access,
                targets,
                argv,
                count=count,
                label_always=hosts.by_slice,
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
        slices: Workers | None = None,
        **options: Unpack[HostOptions],
    ) -> CopyResult:
        """Copy files and folders to every worker, as `cp -r` would.

        If a host fails, the others finish; its error is then raised, with the `result`.
        """
        from tpuctl.ssh.upload import Upload

        upload = Upload(self._session.settings.folder, _paths(sources), destination)
        with self._select(slices, workers, "all", options) as hosts:
            return _copy(hosts, upload, "to", self._on_event)

    def copy_from(
        self,
        sources: str | Sequence[str],
        destination: AnyPath = ".",
        *,
        workers: Workers | None = None,
        slices: Workers | None = None,
        **options: Unpack[HostOptions],
    ) -> CopyResult:
        """Copy files and folders from worker 0. It fails as `copy_to` does.

        From "all" or from several workers, each one's go in `destination`/worker-N. Several
        slices likewise get a folder each, slice-N.
        """
        with self._select(slices, workers, 0, options) as hosts:
            from tpuctl.ssh.download import Download

            # "all" gives the same layout on a slice of any size.
            by_worker = len(hosts.workers) > 1 or is_all(workers)
            folder, (local,) = self._session.settings.folder, _paths(destination)
            download = Download(folder, _paths(sources), local, by_worker, hosts.by_slice)
            return _copy(hosts, download, "from", self._on_event)

    @contextlib.contextmanager
    def forward(
        self,
        *ports: int | str,
        worker: int | None = None,
        slice: int | None = None,
        **options: Unpack[HostOptions],
    ) -> "Iterator[Forwarding]":
        """Within the block, each port on 127.0.0.1 is forwarded to that port on worker 0.

        A port is a number or "LOCAL:REMOTE". "0:6006" picks a free one: see the value's `ports`.
        """
        from tpuctl.ssh.forward import Forwarding, Port, listen

        def find() -> "tuple[ClusterAccess, Target]":
            nonlocal slice
            with self._select(slice, worker, 0, options) as hosts:
                stack.callback(hosts.access.save_caches)
                # A reconnection must not lead to another slice's port.
                slice = hosts.targets[0].slice if hosts.targets[0].in_pool else None
                return hosts.access, hosts.targets[0]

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
        slice: int | None = None,
        run: str | int | None = None,
        shell: bool = False,
        terminal: bool = False,
        **options: Unpack[HostOptions],
    ) -> SshCommand:
        """The system's ssh, set to log in to worker 0 or to run a command there. Call its `run`.

        `terminal` allocates a remote terminal, which an interactive shell needs.
        With `run`, it starts on that run's first host, in its folder and environment.
        A login has been tried by the time this returns, so any failure has its explanation.
        """
        from tpuctl.ssh import openssh

        environment = self._session.settings.environment
        openssh.program(environment)
        # The host's own profile takes a login on a terminal to ~/work, and shows the banner.
        argv = None if terminal else ["bash", "-l"]
        if command is not None:
            argv = remote_command.to_argv(command, shell=shell)
        elif run is not None:
            # A profile would change the folder and the PATH.
            argv = ["bash", "--norc"]
        with self._select(slice, worker, 0, options, run) as hosts:
            from tpuctl.ssh.execute import variables

            access, target = hosts.access, hosts.targets[0]
            if argv and hosts.run_id:
                argv = enter.in_run(hosts.run_id, argv)
                slice = target.slice if target.in_pool else None
            alias, user = self._trust_host(hosts, slice, options)
            line = remote_command.plain(argv, variables(target, hosts.count)) if argv else None
            tunnel = access.tunnel(target) if target.through_iap else None
            settings = alias.options(user, access.identity.path)
            return openssh.command(environment, settings, target, tunnel, line, terminal=terminal)

    def ssh_config(self, *, slice: int | None = None, **options: Unpack[HostOptions]) -> str:
        """Host blocks for every worker and the controller. They survive a replaced slice.

        A pool also gets one for worker 0 of each slice. `slice` gives all of that one's workers.
        """
        from tpuctl.cluster.ssh.config import config

        record = lookup.with_record(self._session, self._ref).require_record()
        if slice is not None:
            select_slices(slice, max(1, len(record.tpu_specs)))
        elif not record.spec("tpu"):
            options["controller"] = True
        with self._select(None, None, 0, options) as hosts:
            _, user = self._trust_host(hosts, None, options)
        flags = (name for name, given in options.items() if given and name != "controller")
        words = [f"--{name.replace('_', '-')}" for name in flags]
        return config(self._session, record, slice, user, words)

    def ssh_proxy(
        self, *, worker: int | None = None, slice: int | None = None, **options: Unpack[HostOptions]
    ) -> None:
        """Join standard input and output to a host's SSH port. `ssh_config` has ssh call it."""
        from tpuctl.ssh.openssh import relay

        with self._select(slice, worker, 0, options) as hosts:
            self._trust_host(hosts, slice, options)
        relay(hosts.access, hosts.targets[0])

    def _trust_host(
        self, hosts: _Selection, slice: int | None, options: HostOptions
    ) -> "tuple[Alias, str]":
        from tpuctl.cluster.ssh.config import alias
        from tpuctl.ssh.connect import check_login

        user, host_key = check_login(hosts.access, hosts.targets[0])
        worker = None if options.get("controller") else hosts.targets[0].worker
        host = alias(self._session, self._ref.name, slice, worker)
        host.trust(host_key)
        return host, user

    @contextlib.contextmanager
    def _select(
        self,
        slices: Workers | None,
        workers: Workers | None,
        default: Workers,
        options: HostOptions,
        run: str | int | None = None,
    ) -> Iterator[_Selection]:
        from tpuctl.cluster.ssh.access import ClusterAccess
        from tpuctl.cluster.ssh.endpoints import locate
        from tpuctl.cluster.ssh.slices import locate_slices

        session, controller = self._session, options.get("controller", False)
        internal, iap = options.get("internal_ip", False), options.get("tunnel_through_iap", False)
        _reject_both("--worker", "--controller", controller and workers is not None)
        _reject_both("--slice", "--controller", controller and slices is not None)
        _reject_both("--internal-ip", "--tunnel-through-iap", internal and iap)
        _reject_both("--run", "--controller", controller and run is not None)
        _reject_both("--run", "--slice", slices is not None and run is not None)
        errors.require_consent(self._ref.owner_warnings(session), yes=options.get("yes", False))
        run_id, places = "", set[tuple[int, int]]()
        if run is not None:
            from tpuctl.cluster.ssh.run_hosts import hosts_of

            request = self.find_run(run)._request
            places = hosts_of(session, self._ref, request, workers, only_one=default != "all")
            run_id, slices, workers = request.id, {s for s, _ in places}, {w for _, w in places}
        pending = in_background(
            lambda: (
                {0: locate(session, self._ref, "vm")}
                if controller
                else locate_slices(session, self._ref, slices, self._on_event)
            )
        )
        # This import takes about as long as Google's reply, so do both at once.
        importlib.import_module("asyncssh")
        maps = pending.result()
        first = maps[min(maps)]
        numbers = select_workers(default if workers is None else workers, first.count)
        spec = first.record.spec("tpu")
        size, by_slice = spec.machine if spec else "", len(maps) > 1 or is_all(slices)
        access = ClusterAccess(session, maps, self._on_event)
        try:
            targets = access.targets(numbers, internal=internal, through_iap=iap)
            targets = [
                each for each in targets if not places or (each.slice, each.worker) in places
            ]
            yield _Selection(access, targets, first.count, size, numbers, by_slice, run_id)
        finally:
            access.save_caches()
            self._on_event(Event("ssh", "", "over"))


def _copy(hosts: _Selection, copier: "Copier", direction: str, on_event: OnEvent) -> CopyResult:
    from tpuctl.ssh.copying import copy

    result = copy(hosts.access, hosts.targets, copier, direction, on_event)
    for host in result.hosts:
        if host.error:
            host.error.result = result
            raise host.error
    return result


def _paths(given: AnyPath | Sequence[AnyPath]) -> list[str]:
    """As text, since a Path would drop the final "/" or "/." that changes what is copied."""
    paths = [os.fspath(p) for p in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not paths or not all(paths):
        raise errors.BadInput(
            "Nothing to copy.", cause="A path is empty.", remedy="Use . for the current folder."
        )
    return paths


def _reject_both(one: str, other: str, both: bool) -> None:
    if both:
        raise errors.BadInput(
            f"{one} cannot be used with {other}.", cause="", remedy="Remove one of them."
        )
