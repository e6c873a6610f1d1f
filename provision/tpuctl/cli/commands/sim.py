"""sim: start, stop, disturb and inspect the simulator."""

import shlex
from datetime import datetime
from typing import Annotated

import typer

from tpuctl.cli.invocation import Json, Name, of

app = typer.Typer(no_args_is_help=True, help="Control the simulator that --sim uses.")


@app.command()
def start(
    context: typer.Context,
    latency: Annotated[
        list[str] | None,
        typer.Option(metavar="CALL=SECONDS", help="How long it takes, as in nodes.create=20."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Start it, to run until `sim stop`."""
    from tpuctl.simulation import connect

    it = of(context)
    running = connect.start(it.settings, dict(map(_latency, latency or ())))
    it.ui.say(f"The simulator is running at {running.url}, with project {running.project}.")
    it.ui.result(
        {"simulated": True, "url": running.url, "project": running.project, "pid": running.pid}
    )


@app.command()
def stop(context: typer.Context, as_json: Json = False) -> None:
    """Stop it. Its hosts and buckets go with it."""
    from tpuctl.simulation import connect

    it = of(context)
    stopped = connect.stop(it.settings)
    it.ui.say("The simulator has stopped." if stopped else "The simulator was not running.")
    it.ui.result({"simulated": True, "stopped": stopped})


@app.command()
def env(context: typer.Context, as_json: Json = False) -> None:
    """Print the variables that point tpuctl and gcloud at it: eval "$(tpuctl sim env)"."""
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
        float, typer.Option(metavar="SECONDS", min=0, help="Warn the hosts this long before.")
    ] = 0,
    as_json: Json = False,
) -> None:
    """Take a cluster's slice away, host by host."""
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
            "stuck-operation or unreachable. With none, list the faults."
        ),
    ] = None,
    call: Annotated[str, typer.Option(metavar="GLOB", help="Such as nodes.create.")] = "*",
    zone: Annotated[str | None, typer.Option("--zone", metavar="ZONE", help="Only here.")] = None,
    times: Annotated[
        int, typer.Option(metavar="N", min=0, help="How often it fires; 0 is for ever.")
    ] = 1,
    skip: Annotated[
        int, typer.Option(metavar="N", min=0, help="Let this many calls pass first.")
    ] = 0,
    status: Annotated[int, typer.Option(metavar="CODE", help="The HTTP status of an error.")] = 503,
    delay: Annotated[
        float, typer.Option(metavar="SECONDS", help="Of a late commit or a stale read.")
    ] = 10,
    message: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Google's words, as for a quota or a closed zone."),
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove every fault.")] = False,
    as_json: Json = False,
) -> None:
    """Make calls go wrong, as they do at Google."""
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
        (f["kind"], f["call"], f["zone"] or "any", str(f["times"] or "for ever"), str(f["fired"]))
        for f in faults
    ]
    table(it.ui, ("FAULT", "CALL", "ZONE", "TIMES", "FIRED"), rows)
    it.ui.result(faults)


@app.command()
def history(context: typer.Context, as_json: Json = False) -> None:
    """List every change that it has made."""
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
