"""sim: start, stop and inspect the simulator, and inject faults."""

import shlex
from datetime import datetime
from typing import Annotated

import typer

from tpuctl.cli.flags import Name
from tpuctl.cli.invocation import of

app = typer.Typer(name="sim", help="Control the simulator that --sim uses.")


@app.command()
def start(
    context: typer.Context,
    latency: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CALL=SECONDS", help="How long an API call takes, as in nodes.create=20."
        ),
    ] = None,
) -> None:
    """Start the simulator. It runs until `sim stop`."""
    from tpuctl.simulation import connect

    it = of(context)
    running = connect.start(it.settings, dict(map(_latency, latency or ())))
    it.ui.say(f"The simulator is running at {running.url}, with project {running.project}.")
    it.ui.result(
        {"simulated": True, "url": running.url, "project": running.project, "pid": running.pid}
    )


@app.command()
def stop(
    context: typer.Context,
) -> None:
    """Stop the simulator, and delete its machines and buckets."""
    from tpuctl.simulation import connect

    it = of(context)
    stopped = connect.stop(it.settings)
    it.ui.say("The simulator has stopped." if stopped else "The simulator was not running.")
    it.ui.result({"simulated": True, "stopped": stopped})


@app.command()
def env(
    context: typer.Context,
) -> None:
    """Print the variables that point tpuctl and gcloud at the simulator.

    \b
      eval "$(tpuctl sim env)"
    """
    from tpuctl.simulation import connect

    it = of(context)
    variables = connect.exports(connect.start(it.settings, {}), it.settings)
    for name, value in variables.items():
        it.ui.say(f"export {name}={shlex.quote(value)}")
    it.ui.result({"simulated": True, "environment": variables})


@app.command()
def preempt(
    context: typer.Context,
    name: Name = None,
    notice: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", min=0, help="Give the hosts this much notice. Default: none."
        ),
    ] = 0,
) -> None:
    """Preempt a cluster's simulated TPU."""
    from tpuctl.simulation import connect

    it = of(context)
    node = connect.preempt(it.settings, name, notice=notice)
    it.ui.say(f"Preempting {node} (simulated).")
    it.ui.result({"simulated": True, "preempted": node})


@app.command()
def fault(
    context: typer.Context,
    kind: Annotated[
        str | None,
        typer.Argument(
            help="stockout, error, timeout, lost-reply, late-commit, stale-read, operation-error, "
            "stuck-operation or unreachable. Leave it out to list the active faults."
        ),
    ] = None,
    call: Annotated[
        str, typer.Option(metavar="GLOB", help="The API calls that fail, such as nodes.create.")
    ] = "*",
    zone: Annotated[
        str | None, typer.Option("--zone", metavar="ZONE", help="Fail only in this zone.")
    ] = None,
    times: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many calls fail; 0 means all.")
    ] = 1,
    skip: Annotated[
        int, typer.Option(metavar="N", min=0, help="Let this many calls succeed first.")
    ] = 0,
    status: Annotated[
        int, typer.Option(metavar="CODE", help="The HTTP status of the error.")
    ] = 503,
    delay: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="The delay of a late-commit or stale-read fault."),
    ] = 10,
    message: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The error's message, such as Google's for a quota."),
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove every fault.")] = False,
) -> None:
    """Make API calls fail, in the ways that Google's do."""
    from tpuctl.cli.output.ui import table
    from tpuctl.simulation import connect

    it = of(context)
    running = connect.running(it.settings) if clear or not kind else connect.start(it.settings, {})
    if clear:
        running.clear_faults()
    if kind:
        more = {"times": times or None, "skip": skip, "status": status, "delay": delay}
        running.inject(kind=kind, call=call, zone=zone, message=message, **more)
    faults = running.faults()
    rows = [
        (f["kind"], f["call"], f["zone"] or "any", str(f["times"] or "always"), str(f["fired"]))
        for f in faults
    ]
    table(it.ui, ("FAULT", "CALL", "ZONE", "TIMES", "FIRED"), rows)
    it.ui.result(faults)


@app.command()
def history(
    context: typer.Context,
) -> None:
    """List every change to the simulated resources."""
    from tpuctl.cli.output.ui import table
    from tpuctl.simulation import connect

    it = of(context)
    changes = connect.running(it.settings).history()
    rows = [
        (f"{datetime.fromtimestamp(c['at']):%H:%M:%S}", c["call"], c["effect"], c["resource"])
        for c in changes
    ]
    table(it.ui, ("TIME", "CALL", "EFFECT", "RESOURCE"), rows)
    it.ui.result(changes)


def _latency(text: str) -> tuple[str, float]:
    call, _, seconds = text.partition("=")
    try:
        return call, float(seconds)
    except ValueError:
        raise typer.BadParameter("write it as in nodes.create=20", param_hint="--latency") from None
