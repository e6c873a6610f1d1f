"""Works out why a command failed, for the run's failure reason."""

import contextlib
import re
import signal
from collections.abc import Iterable
from pathlib import Path

from tpuctl.agent.redaction import Redactor
from tpuctl.agent.run.process.exit_reports import PythonExit
from tpuctl.agent.run.process.python_hook import MAX_MESSAGE_BYTES

_MAX_SHOWN = 300
_LAST_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):\n(?: .*\n)+(\w.*)\n(?:.*\n){0,2}\Z"
)


def crash(exits: Iterable[PythonExit], code: int, since: float) -> PythonExit | None:
    """The failure that a command's exit code most likely came from."""
    failures = [each for each in exits if each.code and each.at >= since]
    found = next((each for each in reversed(failures) if each.code == code), None)
    # A launcher only says that its child failed.
    while found and (
        child := next((f for f in failures if f.message and found.pid in f.lineage[1:]), None)
    ):
        failures.remove(found := child)
    return found


def exception(report: PythonExit | None, output: bytes, secrets: Iterable[str]) -> str:
    """`output` is the end of the log, masked, for a Python that could not report."""
    if report is None:
        printed = _LAST_TRACEBACK.search(output.decode(errors="replace"))
        text = printed[1] if printed else ""
    else:
        redactor, message = Redactor(secrets), report.message.encode()
        # Where the message was cut, it may end in the beginning of a secret.
        masked = redactor.feed(message) + (
            redactor.flush() if len(message) < MAX_MESSAGE_BYTES else b""
        )
        text = masked.decode(errors="replace")
    text = " ".join(re.sub(r"\x1b\[[0-9;]*m|[\x00-\x1f]", " ", text).split())
    return text if len(text) <= _MAX_SHOWN else f"{text[: _MAX_SHOWN - 3]}..."


def cause(code: int, exception: str, *, out_of_memory: bool, disk_full: bool) -> str:
    causes = []
    if out_of_memory:
        causes.append("the host ran out of memory, and the kernel killed a process")
    elif not exception and code - 128 in set(signal.Signals):
        name = signal.Signals(code - 128).name
        guess = ", which often means that the host ran out of memory" if name == "SIGKILL" else ""
        causes.append(f"it was killed by {name}{guess}")
    if disk_full:
        causes.append("the host's disk is full")
    return "; ".join(filter(None, (*causes, exception)))


def oom_kills(root: Path = Path("/")) -> int:
    """The number of OOM kills in the agent's cgroup, or on the machine if that is unavailable."""
    files = [root / "proc/vmstat"]
    with contextlib.suppress(OSError):
        for group in re.findall(r"(?m)^0::/(.*)", (root / "proc/self/cgroup").read_text()):
            files.insert(0, root / "sys/fs/cgroup" / group / "memory.events")
    for file in files:
        with contextlib.suppress(OSError):
            if count := re.search(r"(?m)^oom_kill (\d+)", file.read_text()):
                return int(count[1])
    return 0
