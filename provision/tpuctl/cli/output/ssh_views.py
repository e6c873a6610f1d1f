"""What `exec` and `cp` print: the hosts' output, exit codes and errors."""

import base64
import contextlib
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from tpuctl import units
from tpuctl.cli.output.terminal import TerminalFilter
from tpuctl.cli.output.ui import Ui
from tpuctl.errors import TpuctlError
from tpuctl.events import Event
from tpuctl.protocol.formatting import ranges
from tpuctl.ssh.results import (
    WHAT_IS_KEPT,
    CopyResult,
    ExecResult,
    HostCopy,
    HostOutput,
    HostResult,
    Stream,
)

_MAX_LINE_BYTES = 1024 * 1024
_NOT_FOUND = 127

_Host = HostResult | HostCopy


class Printer:
    """Prints a single host's output unchanged. With several, it prefixes each complete line."""

    def __init__(self, ui: Ui) -> None:
        self._ui, self._partial = ui, dict[tuple[str, Stream], bytes]()

    def __call__(self, output: HostOutput) -> None:
        if output.alone:
            self._write(output.stream, output.data)
            return
        source = (output.label, output.stream)
        *lines, rest = (self._partial.pop(source, b"") + output.data).split(b"\n")
        if len(rest) > _MAX_LINE_BYTES:
            lines.append(rest)
        elif rest:
            self._partial[source] = rest
        self._write_lines(*source, lines)

    def finish(self) -> None:
        for source in sorted(self._partial):
            self._write_lines(*source, [self._partial.pop(source)])

    def _write_lines(self, label: str, stream: Stream, lines: list[bytes]) -> None:
        marked = b"".join(b"[%s] %s\n" % (label.encode(), line) for line in lines)
        on_terminal = (sys.stdout if stream == "stdout" else sys.stderr).isatty()
        self._write(stream, TerminalFilter()(marked) if on_terminal else marked)

    def _write(self, stream: Stream, data: bytes) -> None:
        # A live line would overwrite the command's unfinished one.
        self._ui.progress.pause()
        self._ui.progress.animated = False
        sink = (sys.stdout if stream == "stdout" else sys.stderr).buffer
        sink.write(data)
        sink.flush()


@contextlib.contextmanager
def printing(ui: Ui) -> Iterator[Printer]:
    printer = Printer(ui)
    try:
        yield printer
    finally:
        printer.finish()


def executed(ui: Ui, result: ExecResult, words: Sequence[str]) -> None:
    """`words` is the command, if it ran without a shell."""
    by_code = defaultdict(list)
    for host in result.hosts:
        if host.exit_code:
            by_code[host.exit_code].append(host)
    for code, failed in by_code.items() if len(result.hosts) > 1 else ():
        ui.note(f"Exit code {code} on {_where(failed, result.hosts)}.", "red")
    if _NOT_FOUND in by_code and words and re.search(r"^cd$|[\s|;&<>$*=]", words[0]):
        ui.note("The command ran without a shell. For cd, pipes or $VARIABLES, add --shell.")
    _failures(ui, result.hosts)
    ui.result({"exit_code": result.exit_code, "hosts": [_executed(h) for h in result.hosts]})


def copy(ui: Ui, work: Callable[[], CopyResult], upward: bool) -> None:
    """Show progress and then every host's outcome. The raised error describes only one host."""
    code = 0
    if ui.progress.animated:
        ui.progress.show(Event("cp", "copying"))
    try:
        result = work()
    except TpuctlError as error:
        if not isinstance(error.result, CopyResult):
            raise
        result, code = error.result, error.exit_code
    except KeyboardInterrupt:
        ui.note(f"Stopped. {WHAT_IS_KEPT}")
        raise
    finally:
        ui.progress.show(Event("cp", "", "over"))
    if done := [host for host in result.hosts if not host.error]:
        counted = done[:1] if upward else done
        files, size = sum(host.files for host in counted), sum(host.bytes for host in counted)
        ui.note(
            f"Copied {units.count(files, 'file')} ({units.size(size)}) "
            f"{'to' if upward else 'from'} {units.count(len(done), 'host')}."
        )
    skipped = dict.fromkeys(path for host in result.hosts for path in host.skipped)
    why = "it is a device, socket or pipe, or a link that points outside the copy"
    ui.warn([f"Skipped {path}: {why}." for path in skipped])
    _failures(ui, result.hosts)
    hosts = [vars(host) | _error(host.error) for host in result.hosts]
    ui.result({"exit_code": code, "hosts": hosts})
    if code:
        raise SystemExit(code)


def _failures(ui: Ui, hosts: Sequence[_Host]) -> None:
    """Each reason once, however many hosts share it."""
    by_reason: dict[tuple[str, str], tuple[TpuctlError, list[_Host]]] = {}
    for host in hosts:
        if error := host.error:
            by_reason.setdefault((error.cause, error.remedy), (error, []))[1].append(host)
    # Its JSON goes inside the result.
    as_json, ui.as_json = ui.as_json, False
    for error, failed in by_reason.values():
        ui.fail(error)
        if len(hosts) > 1:
            ui.note(f"  Failed this way on {_where(failed, hosts)}.")
    ui.as_json = as_json


def _where(some: Sequence[_Host], hosts: Sequence[_Host]) -> str:
    """As --worker and --slice take them."""
    workers, slices = defaultdict(list), defaultdict(list)
    for host in some:
        workers[host.slice].append(host.worker)
    for number, each in workers.items():
        slices[_listed("worker", each)].append(number)
    if not any(host.slice for host in hosts):
        return next(iter(slices))
    return "; ".join(f"{text} of {_listed('slice', numbers)}" for text, numbers in slices.items())


def _listed(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'s' * (len(numbers) > 1)} {','.join(ranges(numbers))}"


def _executed(host: HostResult) -> dict[str, object]:
    facts: dict[str, object] = vars(host) | _error(host.error)
    for stream, data in (("stdout", host.stdout), ("stderr", host.stderr)):
        facts[stream] = text = data.decode(errors="replace")
        if text.encode() != data:
            facts[f"{stream}_base64"] = base64.b64encode(data).decode()
    return facts


def _error(error: TpuctlError | None) -> dict[str, object]:
    if error is None:
        return {"error": None}
    names = ("problem", "cause", "remedy", "exit_code")
    return {"error": {"type": type(error).__name__} | {n: getattr(error, n) for n in names}}
