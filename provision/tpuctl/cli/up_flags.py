"""The flags of `up` and `run`, in groups, since several commands take some of each."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tpuctl.cli.commands import completion
from tpuctl.cli.invocation import DryRun, Json, Name, Project, Yes

Flags = Mapping[str, Any]
Command = Callable[..., None]

_JOB = "The job"
_CAPACITY, _PROJECT, _LIMITS = "Getting the hardware", "Fitting your project", "Limits"


_COMPLETERS: Mapping[str, Any] = {
    "--size": completion.sizes,
    "--zone": completion.zones,
    "--region": completion.regions,
    "--name": completion.clusters,
    "--data": completion.data_sets,
}


def _option(names: tuple[str, ...], shows: str, about: str, panel: str | None) -> Any:
    completer = _COMPLETERS.get(names[0])
    return typer.Option(
        *names, metavar=shows, help=about, rich_help_panel=panel, autocompletion=completer
    )


def _text(*names: str, shows: str, about: str, panel: str | None = None) -> Any:
    return Annotated[str | None, _option(names, shows, about, panel)]


def _texts(*names: str, shows: str, about: str, panel: str | None = None) -> Any:
    return Annotated[list[str] | None, _option(names, shows, about, panel)]


def _switch(*names: str, about: str, panel: str | None = None) -> Any:
    return Annotated[bool, typer.Option(*names, help=about, rich_help_panel=panel)]


def given(context: typer.Context, names: Iterable[str]) -> dict[str, Any]:
    """Those of these flags that were given. Any other leaves its option to the settings."""
    values = {name: context.params.get(name) for name in names}
    return {name: v for name, v in values.items() if v is not False and v not in (None, (), [])}


def takes(*groups: Flags) -> Callable[[Command], Command]:
    """Give a command these flags. It finds their values in its context."""

    def decorate(command: Command) -> Command:
        flags = {name: kind for group in groups for name, kind in group.items()}
        parameters = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if kind.__origin__ is bool else None,
                annotation=kind,
            )
            for name, kind in flags.items()
        ]
        context = inspect.signature(command).parameters["context"]
        command.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
        command.__annotations__ = {"context": typer.Context, **flags}
        return command

    return decorate


To = Annotated[
    Path | None,
    typer.Option("--to", metavar="FOLDER", help="Where the outputs go. Default: tpuctl-runs/RUN."),
]
AllowEgress = Annotated[
    bool, typer.Option("--allow-egress", help="Accept the charges for a bucket in another region.")
]
Idle = Annotated[
    str | None,
    typer.Option(
        "--idle",
        metavar="TIME",
        help="Delete the hardware after this long with no run or other work (1h), or off.",
        rich_help_panel=_LIMITS,
    ),
]
Ttl = Annotated[
    str | None,
    typer.Option(
        "--ttl",
        metavar="TIME",
        help="Delete it this long from now, busy or not.",
        rich_help_panel=_LIMITS,
    ),
]
Budget = Annotated[
    str | None,
    typer.Option(
        "--budget",
        metavar="DOLLARS",
        help="Delete it when it has cost this much in all.",
        rich_help_panel=_LIMITS,
    ),
]

Framework = _text(
    "--framework", shows="NAME", about="jax, torch or tensorflow. It decides the runtime."
)

SLICE: Flags = {
    "size": _text("--size", shows="SIZE", about="Such as v2-32 or v6e-8. See `tpuctl sizes`."),
    "exact_zone": _switch(
        "--exact-zone", about="Fail, rather than move, if the zone lacks the size."
    ),
    "topology": _text(
        "--topology", shows="SHAPE", about="Such as 4x4x8. --size may then be just v5p."
    ),
    "framework": Framework,
}
HOSTS: Flags = {
    "runtime_version": _text(
        "--runtime-version",
        shows="NAME",
        panel=_PROJECT,
        about="The hosts' software; with Compute Engine, an image or a family.",
    ),
    "data_disk": _texts(
        "--data-disk",
        shows="DISK",
        panel=_PROJECT,
        about="Attach a disk of yours: NAME, or source=NAME,mode=read-only.",
    ),
}
PLACE: Flags = {
    "zone": _texts("--zone", shows="ZONE", about="Repeat it to try several, in order."),
    "region": _text("--region", shows="REGION", about="Try every zone of this region."),
    "name": _text("--name", "-n", shows="NAME", about="The cluster. Default: your login name."),
    "bucket": _text("--bucket", shows="BUCKET", about="Use this bucket, and never delete it."),
    "allow_egress": AllowEgress,
    "notify": _text(
        "--notify", shows="URL", about="Post here when it is ready or ends, and when a run does."
    ),
    "boot_timeout": _text(
        "--boot-timeout", shows="TIME", about="How long agents get to become ready (10m)."
    ),
}
CAPACITY: Flags = {
    "spot": _switch("--spot", about="Cheaper, but Google may take it back.", panel=_CAPACITY),
    "preemptible": _switch(
        "--preemptible", about="The older form of --spot, which ends within 24 h.", panel=_CAPACITY
    ),
    "on_demand": _switch(
        "--on-demand", about="The default; it overrules tpuctl.toml.", panel=_CAPACITY
    ),
    "flex_start": _switch(
        "--flex-start",
        about="Half price: wait in a queue, then keep it up to 7 days.",
        panel=_CAPACITY,
    ),
    "max_run_duration": _text(
        "--max-run-duration",
        shows="TIME",
        panel=_CAPACITY,
        about="How long a flex-start slice is asked for (--ttl, else 7d).",
    ),
    "reserved": _switch("--reserved", about="From your reservation in the zone.", panel=_CAPACITY),
    "reservation": _text(
        "--reservation", shows="NAME", about="From this reservation.", panel=_CAPACITY
    ),
    "queue": _switch("--queue", about="Wait in Google's queue, for --wait or 6h.", panel=_CAPACITY),
    "wait": _text("--wait", shows="TIME", about="Keep trying for this long.", panel=_CAPACITY),
    "detach": _switch(
        "--detach", "-d", about="Return early, and let the controller try.", panel=_CAPACITY
    ),
    "paid": _switch("--paid", about="Allow what your grant does not cover.", panel=_CAPACITY),
    "api": _text(
        "--api",
        shows="API",
        panel=_CAPACITY,
        about="tpu, or compute for v5p and v6e. TPU7x is always compute.",
    ),
}
ROLES: Flags = {
    "tpu_only": _switch("--tpu-only", about="No controller VM."),
    "vm_only": _switch("--vm-only", about="No TPU."),
}
CONTROLLER: Flags = {
    "machine_type": _text(
        "--machine-type", shows="TYPE", about="The controller's (e2-small).", panel=_PROJECT
    ),
}
LIMITS: Flags = {"idle": Idle, "ttl": Ttl, "budget": Budget}
PROJECT: Flags = {
    "network": _text("--network", shows="NAME", about="The VPC network (default).", panel=_PROJECT),
    "subnetwork": _text(
        "--subnetwork", shows="NAME", about="A name, or a shared VPC's whole path.", panel=_PROJECT
    ),
    "internal_ips": _switch("--internal-ips", about="No external addresses.", panel=_PROJECT),
    "pip_index_url": _text(
        "--pip-index-url",
        shows="URL",
        about="Install packages from here, not PyPI.",
        panel=_PROJECT,
    ),
    "service_account": _text(
        "--service-account", shows="EMAIL", about="What the machines run as.", panel=_PROJECT
    ),
    "shielded_secure_boot": _switch(
        "--shielded-secure-boot", about="Turn on Secure Boot.", panel=_PROJECT
    ),
    "labels": _texts(
        "--labels", shows="K=V,...", about="For the machines and the bucket.", panel=_PROJECT
    ),
    "tags": _texts(
        "--tags", shows="TAG,...", about="Network tags, for firewall rules.", panel=_PROJECT
    ),
    "metadata": _texts(
        "--metadata", shows="K=V,...", about="More metadata for the machines.", panel=_PROJECT
    ),
}
JOB: Flags = {
    "job": Annotated[
        list[str] | None,
        typer.Argument(
            metavar="JOB",
            help="A bundled job, a script, a notebook, a job file, or a folder with a job.yaml.",
            autocompletion=completion.jobs,
        ),
    ],
    "env": _texts(
        "--env", "-e", shows="NAME[=VALUE]", about="Set a variable, or pass on yours.", panel=_JOB
    ),
    "env_file": _texts(
        "--env-file", shows="FILE", about="Set the variables of this file.", panel=_JOB
    ),
    "secret": _texts(
        "--secret",
        shows="NAME",
        about="Pass on a variable of yours through Secret Manager.",
        panel=_JOB,
    ),
    "data": _text(
        "--data",
        shows="DATA",
        about="Instead of its own: a name, a path, gs://... or kaggle:NAME.",
        panel=_JOB,
    ),
    "resume": _text(
        "--resume",
        shows="RUN",
        about="Start from the files that run saved. A local file of the same name wins.",
        panel=_JOB,
    ),
    "max_restarts": Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            help="Restarts after the job's own failures. Preemptions are free.",
            rich_help_panel=_JOB,
        ),
    ],
    "stall_timeout": _text(
        "--stall-timeout",
        shows="TIME",
        about="Fail when no host has printed for this long, or off. Without it, only a job with no "
        "activity at all fails, after an hour or more.",
        panel=_JOB,
    ),
    "skip_access_check": _switch(
        "--skip-access-check",
        about="Do not check that the hosts can use the job's buckets, and grant nothing.",
        panel=_JOB,
    ),
    "to": To,
}
RUN: Flags = {
    "name": Name,
    "detach": _switch("--detach", "-d", about="Do not wait for it."),
    "down": _switch("--down", about="Take the cluster down afterwards, however it ends."),
    "worker": Annotated[
        int | None,
        typer.Option(
            "--worker", "-w", metavar="N", min=0, help="Run on this host of a pod, with its chips."
        ),
    ],
    "framework": Framework,
    "allow_egress": AllowEgress,
}
LAUNCH: Flags = {
    "tpu_only": ROLES["tpu_only"],
    "detach": _switch("--detach", "-d", about="Return once the run is queued."),
    "idle": _text(
        "--idle",
        shows="TIME",
        about="Delete the hardware if no run comes in this time (15m).",
        panel=_LIMITS,
    ),
}
COMMON: Flags = {"dry_run": DryRun, "yes": Yes, "project": Project, "as_json": Json}
