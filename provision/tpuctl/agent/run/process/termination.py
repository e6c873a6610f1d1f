"""How a job is stopped: which processes get SIGTERM, and how long they have before SIGKILL.

A data loader's workers and a `tee` die of the signal, and take the program with them before it
has saved. So the signal goes down the tree only as far as the first process that handles it.
"""

import signal
import time

from tpuctl.agent.run.process.process_table import Process
from tpuctl.agent.run.process.process_tree import Members

# After a failure the survivors are usually stuck in a collective, and waiting costs money.
GRACE_SECONDS = {"failure": 2.0, "cancel": 20.0, "interruption": 20.0, "stall": 20.0}

# These end when their child does. Given the signal, they would leave early, or send it to a
# whole process group, loaders included.
_WRAPPERS = {
    *("sudo", "su", "runuser", "timeout", "time", "conda", "mamba", "docker"),
    *("torchrun", "torch.distributed.run", "torch.distributed.launch"),
}
_NOTEBOOK_RUNNER = "notebook_runner.py"
_DRAIN_SECONDS = 2.0


class Termination:
    """Call `step` until no process is left, or the time is up."""

    def __init__(self, members: Members) -> None:
        # What starts later, as from a shell's trap, is the job's way of saving.
        self._earlier = set(members.all)
        self._signaled: set[int] = set()
        self._paused: set[int] = set()
        self._written_at: dict[str, float] = {}

    def step(self, members: Members) -> None:
        for process in members.all.values():
            self._written_at |= dict.fromkeys((process.pipe(1), process.pipe(2)), time.monotonic())
        for root in members.roots:
            self._earlier.add(root.pid)
            self._visit(root, members)
        for pid in self._paused & members.all.keys():
            below = members.subtree(members.all[pid])[1:]
            if not any(_is_program(p) and not _serves_multiprocessing(p) for p in below):
                self._resume(members.all[pid], members)

    def _visit(self, process: Process, members: Members) -> None:
        children = members.children(process)
        if process.program in _WRAPPERS and children:
            pass
        elif process.is_shell or process.program == _NOTEBOOK_RUNNER:
            # Before its children, or it would go on to its next command.
            if not self._drains(process) or any(map(_handles_sigterm, members.subtree(process))):
                self._terminate(process)
        elif process.catches_sigterm:
            self._terminate(process)
            return
        elif any(map(_handles_sigterm, members.subtree(process))):
            self._pause(process)
        elif not self._drains(process):
            self._terminate(process)
        for child in children:
            self._visit(child, members)

    def _drains(self, process: Process) -> bool:
        """The rest of a pipeline ends by itself, once the program's last output has passed."""
        if pipe := process.pipe(0):
            return time.monotonic() < self._written_at.get(pipe, 0.0) + _DRAIN_SECONDS
        return process.name == "tee"

    def _terminate(self, process: Process) -> None:
        if process.pid in self._earlier - self._signaled:
            self._signaled.add(process.pid)
            process.signal(signal.SIGTERM)

    def _pause(self, launcher: Process) -> None:
        """Its death would close its children's pipes, and interrupt those of torch's `spawn`."""
        if launcher.pid in self._earlier - self._signaled:
            self._signaled.add(launcher.pid)
            self._paused.add(launcher.pid)
            launcher.signal(signal.SIGSTOP)

    def _resume(self, launcher: Process, members: Members) -> None:
        self._paused.remove(launcher.pid)
        launcher.signal(signal.SIGTERM)
        # sudo stops when its child does.
        above: Process | None = launcher
        while above:
            above.signal(signal.SIGCONT)
            above = members.all.get(above.parent)


def _is_program(process: Process) -> bool:
    return not process.is_shell or process.catches_sigterm


def _handles_sigterm(process: Process) -> bool:
    return process.catches_sigterm and not process.is_shell


def _serves_multiprocessing(process: Process) -> bool:
    """It lives for as long as the launcher does."""
    return "multiprocessing.resource_tracker" in " ".join(process.words)
