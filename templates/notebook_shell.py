"""Runs in a notebook's kernel, so that a `!command` that fails is an error of its cell.

In Jupyter someone sees the failure. Here nobody does, and the run would be a success.
"""

import re
import shlex
import signal
import subprocess
import sys
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.utils.process import system
from IPython.utils.text import SList

# Notebooks use these to look around, or to make what a second run finds already there.
_MAY_FAIL = re.compile(
    r"\s*(?:sudo\s+)?(?:ls|cat|head|tail|grep|wc|sort|find|du|df|diff|which|test|echo|ps|p?kill"
    r"|nvidia-smi|nvcc --version|mkdir|rmdir|rm|ln|git clone|pip3? (?:list|show|freeze|check))"
    r"(?:\s.*)?",
    re.DOTALL,
)
# The kernel's children inherit an ignored SIGPIPE, under which `yes | head` would fail.
_WITH_SIGPIPE = (
    "import os, signal, sys; signal.signal(signal.SIGPIPE, signal.SIG_DFL); "
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


def check(command: str, code: int) -> None:
    shell.user_ns["_exit_code"] = code
    harmless = all(_MAY_FAIL.fullmatch(part) for part in re.split(r"&&|\|\|?|[;\n]", command))
    handled = re.search(r"\b_exit_code\b", cell)
    # SIGPIPE only means that a reader such as `head` had enough.
    if code not in (0, -signal.SIGPIPE, 128 + signal.SIGPIPE) and not (harmless or handled):
        raise RuntimeError(
            f"`{command.strip()[:200]}` exited with code {code}. If that is expected, add `|| true`"
        )


def in_bash(command: str) -> list[str]:
    if command.rstrip().endswith("&"):
        raise OSError("Background processes not supported.")
    return [sys.executable, "-ISc", _WITH_SIGPIPE, "bash", "-o", "pipefail", "-c", command]


def run(cmd: str) -> None:
    """`!command`, and `%pip`."""
    command = shell.var_expand(cmd, depth=1)
    check(command, system(f"exec {shlex.join(in_bash(command))}"))  # type: ignore[no-untyped-call]


def capture(cmd: str, split: bool = True, depth: int = 0) -> Any:
    """`lines = !command`."""
    command = shell.var_expand(cmd, depth=depth + 1)
    done = subprocess.run(in_bash(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    text = done.stdout.decode(errors="replace")
    check(command, done.returncode)
    return SList(text.splitlines()) if split else text


def remember(info: Any) -> None:
    global cell
    cell = info.raw_cell or ""


cell = ""
shell: Any = get_ipython()  # type: ignore[no-untyped-call]
shell.system, shell.getoutput = run, capture
shell.events.register("pre_run_cell", remember)
