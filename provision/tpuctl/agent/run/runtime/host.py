"""Runs a job on the host, as the job user, in a virtual environment."""

import contextlib
import subprocess
from collections.abc import Callable
from concurrent.futures import Executor, Future

from tpuctl.agent.host.adopted import wrap_docker
from tpuctl.agent.run import skypilot
from tpuctl.agent.run.context import AttemptContext
from tpuctl.agent.run.debugging import run_environment
from tpuctl.agent.run.environment import job_environment
from tpuctl.agent.run.packages import builds, install
from tpuctl.agent.run.packages.stored import StoredEnvironment
from tpuctl.agent.run.process import shell
from tpuctl.agent.run.process.command import Command
from tpuctl.agent.run.runtime.base import Runtime
from tpuctl.agent.run.runtime.images import LocalImages
from tpuctl.protocol.packages import for_uv
from tpuctl.protocol.secrets.code_tokens import fill_placeholders


class HostRuntime(Runtime):
    def __init__(self, context: AttemptContext) -> None:
        super().__init__(context)
        self._stored = StoredEnvironment(context)
        self._download: Future[None] | None = None

    def fetch(self) -> None:
        """There is nothing to get, but the images of earlier runs may be filling the disk."""
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            LocalImages(self.space.machine).prune()

    def prefetch(self, threads: Executor) -> None:
        space = self.space
        if space.request.plain_setup and space.setup and not self.setup_cache.has_environment:
            self._download = threads.submit(self._stored.download)

    def prepare(self) -> None:
        context, space = self.context, self.space
        wrap_docker(space.machine)
        # Already now, for a setup that fails or hangs.
        self._publish_environment("")
        if not self.setup_cache.reuse():
            if not self.setup_cache.has_environment or space.request.setup_uninstalls:
                self._make_environment()
            with self.setup_cache.recording(), builds.replaceable(space.venv):
                self._run_setup(
                    space.setup,
                    lambda mount, setup: install.run_as_user(
                        context, "the job's setup", mount + setup
                    ),
                )
            # The setup may have installed it.
            wrap_docker(space.machine)
        install.add_libtpu(context)
        context.retry(lambda: install.keep_versions(context, self._stored))

    def command(self, coordinator: str, before_signal: Callable[[], None]) -> Command:
        space, request, secrets = self.space, self.space.request, self.context.secrets
        environment = self._publish_environment(coordinator)
        prelude = skypilot.prelude(request, request.command, is_setup=False)
        source = self._mount_commands() + prelude + request.command
        words = (fill_placeholders(w, secrets) for w in (source, request.name, *request.arguments))
        return self.context.command(
            space.machine.as_user(shell.command(*words)),
            environment,
            before_signal=before_signal,
        )

    def while_running(self) -> contextlib.AbstractContextManager[None]:
        return self._stored.storing()

    def close(self) -> None:
        """The virtual environment stays for the next run."""
        self._stored.close()

    def _make_environment(self) -> None:
        install.make_environment(self.context)
        if self._download:
            self._download.result()
            if not self._stored.unpack():
                install.make_environment(self.context)

    def _publish_environment(self, coordinator: str) -> dict[str, str]:
        space, secrets = self.space, self.context.secrets
        found = for_uv(skypilot.variables(space) | job_environment(space, coordinator) | secrets)
        run_environment.publish(self.context, space.machine.as_user(["env", "--"]), found)
        return found
