"""Runs inside each Python of a job, and tells the agent how the program ended.

From outside, a program that has crashed and hangs at exit looks like one that printed a traceback
and works on. This file is copied out of the agent, so it imports nothing of it, and it must suit
whichever Python 3 the job brings.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import os
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

PIPE_VARIABLE = "TPUCTL_EXIT_PIPE"
MAX_MESSAGE_BYTES = 3000
"""Keeps a report within one atomic pipe write, so that reports cannot interleave."""


class _Hook:
    def __init__(self, pipe: str) -> None:
        self._pipe, self._pid = pipe, os.getpid()
        self._exit: tuple[FrameType, int, int, str] | None = None
        self._terminated = self._broken_pipe = False

    def install(self) -> None:
        # Python calls this first on its way out, before it waits for threads or runs `atexit`.
        # sys.excepthook would not do: libraries replace it, and call it for what they caught.
        shutdown, real_exit = threading._shutdown, sys.exit  # type: ignore[attr-defined]

        def on_shutdown() -> None:
            try:
                if os.getpid() == self._pid:
                    self._report()
            finally:
                shutdown()

        def exit(status: Any = None) -> Any:
            self._note_exit(status)
            real_exit(status)

        # So that it can still be pickled.
        exit.__module__, exit.__qualname__ = "sys", "exit"
        threading._shutdown, sys.exit = on_shutdown, exit  # type: ignore[attr-defined]
        self._watch_sigterm()
        atexit.register(self._at_exit)

    def _watch_sigterm(self) -> None:
        hook, install, current = self, _signal.signal, _signal.getsignal

        class Wrapped:
            def __init__(self, handler: Any) -> None:
                self.handler = handler

            def __call__(self, *arguments: Any) -> Any:
                hook._terminated = True
                _exit_pool_after_task()
                return self.handler(*arguments)

        def unwrapped(handler: Any) -> Any:
            return handler.handler if isinstance(handler, Wrapped) else handler

        def signal(number: int, handler: Any) -> Any:
            wrap = number == _signal.SIGTERM and callable(handler)
            return unwrapped(install(number, Wrapped(handler) if wrap else handler))

        _signal.signal, _signal.getsignal = signal, lambda number: unwrapped(current(number))

    def _note_exit(self, status: Any) -> None:
        """Hydra, click and multiprocessing catch an exception, print it and call sys.exit."""
        if threading.current_thread() is not threading.main_thread():
            return
        frame, error = sys._getframe(), sys.exc_info()[1]
        while frame.f_back:
            frame = frame.f_back
        if status is None or isinstance(status, int):
            code, message = (status or 0) % 256, _describe(error) if error else ""
        else:
            code, message = 1, str(status)
        self._exit = frame, frame.f_lasti, code, message

    def _report(self) -> None:
        code, message = 0, ""
        if error := _uncaught():
            code, message = 130 if isinstance(error, KeyboardInterrupt) else 1, _describe(error)
        # If the outermost frame has moved on since, that SystemExit was caught.
        elif self._exit and self._exit[0].f_lasti == self._exit[1]:
            code, message = self._exit[2:]
        self._exit = None
        if code and (message.startswith("BrokenPipeError") or _pip_lists()) and _output_closed():
            code, message, self._broken_pipe = 0, "", True
        head = f"python {code} {self._terminated:d} {_newest_pid()} {','.join(_lineage())} "
        text = (
            message.replace("\0", "").encode(errors="replace")[:MAX_MESSAGE_BYTES] if code else b""
        )
        try:
            pipe = os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK)
            os.write(pipe, head.encode() + text + b"\0")
            os.close(pipe)
        except OSError:
            pass

    def _at_exit(self) -> None:
        if self._broken_pipe:
            # As any other program does before `| head`, and by this code a shell can tell.
            os._exit(128 + _signal.SIGPIPE)
        try:
            sys.__stdout__.flush()  # type: ignore[union-attr]
        except (AttributeError, ValueError):
            pass
        except OSError as error:
            # Or Python's own last flush would fail, and turn the program's code into 120.
            if isinstance(error, BrokenPipeError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _exit_pool_after_task() -> None:
    """torch_xla.launch trains in a process pool, whose workers would save and then idle."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_process_worker":
        frame = frame.f_back
    if frame and (tasks := frame.f_locals.get("call_queue")):
        # None is the pool's own signal for a worker to exit.
        tasks.get = lambda *_, **__: None


def _uncaught() -> BaseException | None:
    """pytest and IPython also set these, for exceptions that they caught further in."""
    trace = getattr(sys, "last_traceback", None)
    error: BaseException | None = getattr(sys, "last_value", None)
    if trace is None:
        return error if isinstance(error, SyntaxError) else None
    frame = trace.tb_frame
    outermost = frame.f_back is None and frame.f_code.co_name in ("<module>", "_run_module_as_main")
    return error if outermost else None


def _describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return type(error).__name__ + (f": {text}" if text else "")


def _pip_lists() -> bool:
    """pip catches a BrokenPipeError, and exits as for any other error."""
    return "pip._internal" in sys.modules and not {"list", "freeze", "show"}.isdisjoint(sys.argv)


def _output_closed() -> bool:
    """Whether it is the output that broke, and not a socket."""
    import select

    poll = select.poll()
    for descriptor in (1, 2):
        poll.register(descriptor, 0)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def _lineage() -> list[str]:
    pids = [str(os.getpid()), str(os.getppid())]
    while len(pids) < 32 and (fields := _proc(f"{pids[-1]}/stat").rpartition(")")[2].split()):
        pids.append(fields[1])
    return pids


def _newest_pid() -> int:
    """Tells which processes had begun by now, more exactly than their start times do."""
    return int((_proc("loadavg").split() or ["0"])[-1]) or os.getpid()


def _proc(name: str) -> str:
    try:
        with open(f"/proc/{name}", "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
            return file.read().decode(errors="replace")
    except OSError:
        return ""


if __name__ == "tpuctl_python_hook" and os.environ.get(PIPE_VARIABLE):
    _Hook(os.environ[PIPE_VARIABLE]).install()
