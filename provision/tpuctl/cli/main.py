"""The entry point: the list of commands, the global options, and how errors become exit codes."""

import functools
import gc as collector
import importlib
import io
import math
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from tpuctl import __version__
from tpuctl.cli import completion
from tpuctl.cli.help import GLOBAL
from tpuctl.cli.invocation import Invocation
from tpuctl.cli.parser import Command, Group, PlainValues
from tpuctl.errors import BadInput, TpuctlError

# By their place in `cli.commands`. A command line imports and builds only the one that it names.
COMMANDS = {
    "Main commands": "cluster.up runs.start.run cluster.status cluster.down runs.start.launch",
    "Getting started": "demo.demo doctor.doctor sizes.sizes init.init example_jobs.jobs",
    "Runs and data": "runs.records.runs runs.records.show runs.logs.logs runs.cancel.cancel "
    "runs.fetch.fetch runs.start.rerun runs.records.compare data.app",
    "Inside a run": "top.top stacks.stacks metrics.metrics metrics.tensorboard",
    "Sweeps": "sweeps.sweep sweeps.sweeps",
    "SSH": "ssh.ssh ssh.exec_ ssh.cp ssh.forward",
    "Costs": "cost.cost cluster.ls cluster.extend gc.gc",
    "Only the TPU or the VM": "cluster.create_tpu cluster.delete_tpu cluster.create_vm "
    "cluster.delete_vm",
    "Other commands": "sim.app completion.completion",
}


def _name(place: str) -> str:
    return place.removesuffix(".app").rpartition(".")[2].strip("_").replace("_", "-")


_REPEAT_SECONDS = 1.0
_PLACES = {
    _name(place): (heading, place) for heading, text in COMMANDS.items() for place in text.split()
}


def _remember(context: typer.Context, option: typer.CallbackParam, value: object) -> None:
    if value:
        setattr(context.obj, str(option.name), value)


def _format(context: typer.Context, name: str | None) -> None:
    if name is not None and name.lower() != "json":
        raise BadInput(
            f"--format cannot be {name!r}.",
            cause="Of gcloud's formats, tpuctl has only json.",
            remedy="Use --format=json, and select from it with jq.",
        )
    context.obj.as_json |= name is not None


def _help(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        typer.echo(context.get_help())
        raise typer.Exit


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"tpuctl {__version__}")
        raise typer.Exit


def _global(*flags: str, callback: Callable[..., None] = _remember, **more: Any) -> Any:
    """An option that works before a command's name and after it."""
    return typer.Option(
        *flags, callback=callback, expose_value=False, rich_help_panel=GLOBAL, **more
    )


def tpuctl(
    project: Annotated[
        str | None,
        _global("--project", metavar="ID", help="The Google Cloud project. Default: gcloud's."),
    ] = None,
    as_json: Annotated[bool, _global("--json", help="Print the result as JSON.")] = False,
    sim: Annotated[bool, _global("--sim", help="Use the simulator, not Google Cloud.")] = False,
    impersonate: Annotated[
        str | None,
        _global(
            "--impersonate-service-account", metavar="EMAIL", help="Act as this service account."
        ),
    ] = None,
    quiet: Annotated[bool, _global("--quiet", "-q", hidden=True)] = False,
    format_: Annotated[str | None, _global("--format", callback=_format, hidden=True)] = None,
    help_: Annotated[
        bool, _global("--help", "-h", callback=_help, is_eager=True, help="Show this help.")
    ] = False,
    version: Annotated[
        bool, _global("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """From nothing to a trained model on a Cloud TPU, and back to a zero bill.

    \b
      tpuctl up --zone us-central1-a --size v2-32 --spot
      tpuctl run resnet
      tpuctl down

    No Google account? `tpuctl demo` shows all three on a simulator.
    """


@functools.cache
def root_command(only: str | None = None) -> Any:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(cls=Group, context_settings={"max_content_width": 100})(tpuctl)
    names = [only] if only else list(_PLACES)
    for name in names:
        heading, place = _PLACES[name]
        module, _, attribute = place.rpartition(".")
        command = getattr(importlib.import_module(f"tpuctl.cli.commands.{module}"), attribute)
        if isinstance(command, typer.Typer):
            for inner in command.registered_commands:
                inner.cls = Command
            app.add_typer(command, cls=Group, rich_help_panel=heading)
        else:
            app.command(name, cls=Command, rich_help_panel=heading)(command)
    root: Any = typer.main.get_command(app)
    root.commands = {name: root.commands[name] for name in names}
    shared = [option for option in root.params if option.name != "version"]
    everything = [root]
    for each in everything:
        everything += getattr(each, "commands", {}).values()
        each.params += [] if each is root else shared
        each.add_help_option = False
        for parameter in each.params:
            parameter.get_runtime_param = PlainValues
    return root


def execute(words: Sequence[str], invocation: Invocation | None = None) -> int:
    """Run one command line, and return its exit code."""
    invocation = invocation or Invocation()
    invocation.rerun = execute
    completion.prepare()
    words = list(words)
    # The parser would drop the "--", and with it the difference between a job and a command.
    if "--" in words:
        words, invocation.trailing = words[: words.index("--")], words[words.index("--") + 1 :]
    # Even where the parser would take it for a value: a simulation must never turn out to be real.
    invocation.sim |= "--sim" in words
    try:
        named = next((word for word in words if word not in ("--sim", "--json")), None)
        root_command(named if named in _PLACES else None).main(
            words, prog_name="tpuctl", obj=invocation
        )
    except SystemExit as ending:
        return int(ending.code or 0)
    except TpuctlError as error:
        invocation.ui.fail(error)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    finally:
        invocation.close()
    return 0


def _interrupt_on_termination() -> None:
    """A closed terminal or a `kill` gets the same clean-up as Ctrl-C."""
    interrupted_at = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal interrupted_at
        # `timeout` and a closing shell signal twice, and the second would end the clean-up.
        if time.monotonic() > interrupted_at + _REPEAT_SECONDS:
            interrupted_at = time.monotonic()
            raise KeyboardInterrupt

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, interrupt)


def main() -> None:
    _interrupt_on_termination()
    # File and class names may have characters that the locale cannot print.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make many objects and no garbage, and scanning them takes a fifth of a short command.
    # So collections are rare, and the one at exit has nothing to scan.
    collector.set_threshold(200_000)
    code = execute(sys.argv[1:])
    collector.freeze()
    sys.exit(code)
