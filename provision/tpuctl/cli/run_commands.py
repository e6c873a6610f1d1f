"""run, logs, cancel and fetch."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpuctl.cli.invocation import DryRun, Invocation, Json, Name, Project, Yes, of
from tpuctl.cli.up_flags import AllowEgress

if TYPE_CHECKING:
    from tpuctl.api.run import Run
    from tpuctl.cluster.teardown import DownResult
    from tpuctl.runs.logs import Output

app = typer.Typer()

ASK_ABOVE_BYTES = 10**9

Which = Annotated[
    str | None, typer.Argument(metavar="RUN", help="A run's number or id. Default: the latest.")
]
To = Annotated[
    Path | None,
    typer.Option("--to", metavar="FOLDER", help="Where the outputs go. Default: tpuctl-runs/RUN."),
]


@app.command(rich_help_panel="Runs")
def run(
    context: typer.Context,
    job: Annotated[
        str | None,
        typer.Argument(metavar="JOB", help="mnist, resnet, or a folder with a job.yaml."),
    ] = None,
    name: Name = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Do not wait for it.")] = False,
    data: Annotated[
        str | None,
        typer.Option(
            "--data", metavar="NAME|URL", help="Use this data set, or gs:// URL, instead."
        ),
    ] = None,
    down: Annotated[
        bool, typer.Option("--down", help="Take the cluster down afterwards, however it ends.")
    ] = False,
    max_restarts: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, help="Restarts after the job's own failures. Preemptions are free."
        ),
    ] = 0,
    stall_timeout: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Fail when no host has printed for this long."),
    ] = None,
    to: To = None,
    allow_egress: AllowEgress = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Run a job on every host, show its output, and fetch what it made.

    \b
    tpuctl run resnet -- --epochs 5
    tpuctl run ./my-job
    tpuctl run -- python train.py
    """
    from tpuctl.cli import run_views

    it = of(context)
    words, it.trailing = it.trailing or [], None
    plan = it.client.cluster(name).plan_run(
        job,
        words,
        data=data,
        down=down,
        max_restarts=max_restarts,
        stall_timeout=stall_timeout,
        allow_egress=allow_egress,
    )
    it.ui.warn(plan.warnings)
    if dry_run:
        run_views.run_plan(it.ui, plan)
        return
    started = plan.apply(yes=yes)
    if detach:
        it.ui.say(started.id)
        run_views.left_running(it.ui, started.id, _which(started, name), down=started.down)
        it.ui.result(started.info())
        return
    printer = run_views.Printer(it.ui, bare=0)
    with _detachable(it, started, name):
        info = started.logs(printer, follow=True)
    printer.finish()
    run_views.ended(it.ui, info)
    info = replace(info, outputs=_collect(it, started, name, to, yes=yes))
    it.ui.result(
        info, **({"down": _take_down(it, plan.cluster, plan.cluster_id)} if plan.down else {})
    )
    raise typer.Exit(info.exit_code or 0)


@app.command(rich_help_panel="Runs")
def logs(
    context: typer.Context,
    which: Which = None,
    name: Name = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    worker: Annotated[
        str | None, typer.Option("--worker", metavar="N|all", help="Show this worker instead.")
    ] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Show a run's output: worker 0, and the end of a worker that failed."""
    from tpuctl.cli import run_views

    if worker not in (None, "all") and not str(worker).isdecimal():
        raise typer.BadParameter("give a worker's number, or all", param_hint="--worker")
    it, kept = of(context), list["Output"]()
    workers = [int(worker)] if worker and worker != "all" else worker
    found = it.client.cluster(name).find_run(which)
    printer = run_views.Printer(it.ui, bare=None if worker == "all" else int(worker or 0))
    with _detachable(it, found, name):
        info = found.logs(kept.append if it.as_json else printer, follow=follow, workers=workers)
    printer.finish()
    run_views.ended(it.ui, info)
    it.ui.result(info, logs=_as_text(kept))


@app.command(rich_help_panel="Runs")
def cancel(
    context: typer.Context,
    which: Which = None,
    name: Name = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Stop a run on every host. Its checkpoints and outputs are kept, and the cluster stays up."""
    from tpuctl.cli import run_views

    it = of(context)
    cluster = it.client.cluster(name)
    found = cluster.find_run(which)
    info = found.info()
    if info.finished:
        it.ui.note("It has already ended, so there is nothing to cancel.")
    elif dry_run:
        it.ui.note(f"Dry run: run {info.id} would be cancelled.")
    else:
        info = found.cancel(yes=yes)
    run_views.ended(it.ui, info)
    if (other := cluster.status().run) and not other.finished and other.id != info.id:
        command = it.ui.command(f"cancel {other.number}" + (f" -n {name}" if name else ""))
        it.ui.note(f"Run {other.id} is still {other.state}: `{command}` stops it.")
    it.ui.result(info)


@app.command(rich_help_panel="Runs")
def fetch(
    context: typer.Context,
    which: Which = None,
    name: Name = None,
    to: To = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Download a run's outputs and logs. It works after `down` too, if the bucket was kept."""
    from tpuctl.cli import run_views

    it = of(context)
    found = it.client.cluster(name).find_run(which)
    folder = found.fetch(to)
    run_views.fetched(it.ui, folder, it.settings.folder)
    it.ui.say(str(folder))
    it.ui.result(replace(found.info(), outputs=folder))


def _take_down(it: Invocation, name: str, cluster_id: str) -> "DownResult | None":
    """The hosts would see to the hardware; someone who is here can also confirm it, and tidy up."""
    from tpuctl.cli import cluster_views

    plan = it.client.plan_down(name)
    if plan.id != cluster_id:
        it.ui.note("The run's cluster is already down.")
        return None
    if plan.unfinished_runs:
        it.ui.note("The cluster goes down after the runs that are still queued.")
        return None
    result = plan.apply(yes=True)
    cluster_views.gone(it.ui, plan, result, show=it.ui.note)
    return result


def _collect(
    it: Invocation, ended: "Run", name: str | None, to: Path | None, *, yes: bool
) -> Path | None:
    from tpuctl import units
    from tpuctl.cli import run_views

    size = ended.output_bytes()
    question = f"Download {units.size(size)} of outputs?"
    if size > ASK_ABOVE_BYTES and not (yes or (it.ui.interactive and it.ui.ask(question))):
        command = it.ui.command(f"fetch {_which(ended, name)}")
        it.ui.note(f"{units.size(size)} of outputs stay in the bucket: `{command}` gets them.")
        return None
    folder = ended.fetch(to)
    run_views.fetched(it.ui, folder, it.settings.folder)
    return folder


@contextlib.contextmanager
def _detachable(it: Invocation, followed: "Run", name: str | None) -> Iterator[None]:
    from tpuctl.cli import run_views

    try:
        yield
    except KeyboardInterrupt:
        it.ui.note()
        run_views.left_running(it.ui, followed.id, _which(followed, name), down=followed.down)
        it.ui.result({"id": followed.id, "state": "detached", "exit_code": None})
        raise


def _which(found: "Run", name: str | None) -> str:
    return f"{found.number} -n {name}" if name else str(found.number)


def _as_text(outputs: "list[Output]") -> list[dict[str, object]]:
    joined: dict[tuple[int, int], list[bytes]] = {}
    for output in outputs:
        joined.setdefault((output.attempt, output.worker), []).append(output.data)
    return [
        {"attempt": attempt, "worker": worker, "text": b"".join(data).decode(errors="replace")}
        for (attempt, worker), data in joined.items()
    ]
