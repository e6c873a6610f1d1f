"""Starts, stops and controls the background simulator, and points tpuctl at it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tpuctl.catalog.prices import is_tpu_host
from tpuctl.config.settings import Settings
from tpuctl.errors import BadInput, TpuctlError
from tpuctl.resources import labels
from tpuctl.sim.daemon import control

ACCOUNT = "you@example.com"


def folder(settings: Settings) -> Path:
    return settings.home / "sim"


def exports(connection: control.Connection, settings: Settings) -> dict[str, str]:
    """The variables under which tpuctl and gcloud talk to the simulator and nothing else."""
    direct = settings.environment.get("no_proxy") or settings.environment.get("NO_PROXY") or ""
    hosts = dict.fromkeys(filter(None, (*direct.split(","), "127.0.0.1")))
    return {
        **connection.environment,
        "CLOUDSDK_CORE_ACCOUNT": ACCOUNT,
        "TPUCTL_PROJECT": connection.project,
        "no_proxy": ",".join(hosts),
    }


def connected(settings: Settings) -> Settings:
    """Start the simulator if needed. Its token takes precedence, so no real credential is read."""
    variables = exports(control.start(folder(settings), transient=True), settings)
    # Google's clients take their proxy settings from the process and nowhere else.
    os.environ["no_proxy"] = variables["no_proxy"]
    return replace(settings, environment={**settings.environment, **variables})


def start(
    settings: Settings, latencies: Mapping[str, float], *, parent: int | None = None
) -> control.Connection:
    """With a `parent`, it ends when that process does."""
    return control.start(folder(settings), latencies=latencies, parent=parent)


def stop(settings: Settings) -> bool:
    return control.stop(folder(settings))


def running(settings: Settings) -> control.Connection:
    connection = control.find(folder(settings))
    if connection is None:
        raise TpuctlError(
            "The simulator is not running.",
            cause="Its project exists only in memory, so there is nothing to show or change.",
            remedy="Start it with `tpuctl sim start`, or run any command with --sim.",
        )
    return connection


def preempt(settings: Settings, cluster: str | None, *, notice: float) -> str:
    """Return the name of the TPU slice that is being preempted."""
    connection = running(settings)
    state, nodes = connection.state(), dict[str, str]()
    hosts = (vm for vm in state["instances"] if is_tpu_host(vm["machineType"].split("/")[-1]))
    for machine in (*state["nodes"], *hosts):
        if machine.get("state", machine.get("status")) in ("CREATING", "READY", "RUNNING"):
            items = machine["metadata"].get("items", ()) if "status" in machine else ()
            group = next((item["value"] for item in items if item["key"] == "created-by"), "")
            name = (group or machine["name"]).split("/")[-1]
            nodes[machine.get("labels", {}).get(labels.CLUSTER, name)] = name
    chosen = [node for name, node in nodes.items() if cluster in (None, name)]
    if len(chosen) != 1:
        raise BadInput(
            "More than one cluster has a TPU." if chosen else "There is no such TPU to preempt.",
            cause=f"Clusters with a running TPU: {', '.join(nodes) or 'none'}.",
            remedy="Choose one with --name." if nodes else "Create one with `tpuctl --sim up`.",
        )
    connection.preempt(chosen[0], notice=notice)
    return chosen[0]
