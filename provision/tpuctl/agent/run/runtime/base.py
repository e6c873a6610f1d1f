"""What an attempt needs from the place where its commands execute."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext

from tpuctl.agent.run import mounts, skypilot
from tpuctl.agent.run.context import AttemptContext
from tpuctl.agent.run.process.command import Command
from tpuctl.agent.run.saving.container_files import ContainerFiles
from tpuctl.agent.run.setup_cache import SetupCache


class Runtime(ABC):
    """Either kind starts the job as the agent's child, so `Command` signals and kills both."""

    def __init__(self, context: AttemptContext) -> None:
        self.context, self.space = context, context.space
        self.setup_cache = SetupCache(context.space)
        self.files: ContainerFiles | None = None
        """After `prepare`, the files that the job can write and that are not on the host."""
        self._mount_owner: int | None = None

    @abstractmethod
    def fetch(self) -> None:
        """Get what the job runs in. It comes before the code."""

    def prefetch(self, threads: Executor) -> None:  # noqa: B027
        """Start to download what `prepare` will need."""

    @abstractmethod
    def prepare(self) -> None:
        """Make the job's environment, and run its `setup` unless that is cached."""

    @abstractmethod
    def command(self, coordinator: str, before_signal: Callable[[], None]) -> Command:
        """The job itself."""

    def while_running(self) -> AbstractContextManager[None]:
        """Work that goes on beside the job."""
        return nullcontext()

    @abstractmethod
    def close(self) -> None:
        """Called however the attempt ends, after its files are saved."""

    def prepare_mounts(self) -> None:
        environment = self.space.machine.environment
        self.context.run_step("installing gcsfuse", ["bash", "-c", mounts.INSTALL], environment)
        mounts.prepare(self.space)

    def _mount_commands(self) -> str:
        return mounts.commands(self.space, self._mount_owner)

    def _run_setup(self, source: str, run: Callable[[str, str], None]) -> None:
        """`run` takes the shell source that mounts the buckets, and that of the setup."""
        request = self.space.request
        if mounted := bool(request.skypilot and request.mounts and request.setup):
            self.prepare_mounts()
        try:
            prelude = skypilot.prelude(request, source, is_setup=True)
            run(self._mount_commands() if mounted else "", prelude + source)
        finally:
            mounts.release(self.space)
