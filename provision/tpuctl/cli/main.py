"""The entry point, and the one place where errors become messages and exit codes."""

import functools
import gc as collector
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from tpuctl import __version__
from tpuctl.cli import help_style, spellings
from tpuctl.cli.commands import cluster as cluster_commands
from tpuctl.cli.commands import completion, demo, doctor, gc, init, jobs, sizes
from tpuctl.cli.commands import data as data_commands
from tpuctl.cli.commands import hosts as host_commands
from tpuctl.cli.commands import run as run_commands
from tpuctl.cli.commands import sim as sim_commands
from tpuctl.cli.invocation import Impersonate, Invocation, Json, Project, Sim
from tpuctl.errors import TpuctlError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(cluster_commands.app)
app.add_typer(init.app)
app.add_typer(run_commands.app)
app.add_typer(jobs.app)
app.add_typer(data_commands.app, name="data", rich_help_panel="Data")
app.add_typer(host_commands.app)
app.add_typer(sizes.app)
app.add_typer(doctor.app)
app.add_typer(gc.app)
app.add_typer(completion.app)
app.add_typer(demo.app)
app.add_typer(sim_commands.app, name="sim", rich_help_panel="Simulator")


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"tpuctl {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": help_style.HELP_FLAGS})
def tpuctl(
    sim: Sim = False,
    project: Project = None,
    impersonate: Impersonate = None,
    as_json: Json = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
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
def _command() -> Any:
    root = typer.main.get_command(app)
    help_style.tidy(root)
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
    # Wherever it stands, since a simulation must never turn out to be real.
    words.sort(key=lambda word: word != "--sim")
    invocation.sim |= "--sim" in words
    try:
        words = spellings.translate(words, _command().commands)
        _command().main(words, prog_name="tpuctl", obj=invocation)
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


def main() -> None:
    # A closed terminal or a `kill` gets the same clean-up as Ctrl-C.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    # Imports make many objects and no garbage, and looking through them is a fifth of a short
    # command. So collections are rare, and the one at exit has nothing to look at.
    collector.set_threshold(200_000)
    code = execute(sys.argv[1:])
    collector.freeze()
    sys.exit(code)
