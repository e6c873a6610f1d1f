"""One function for each common task. `Client` has the plans, progress events and the rest."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from tpuctl.api.client import Client
from tpuctl.api.cluster import Cluster
from tpuctl.api.run import Run
from tpuctl.cluster.down.teardown import DownResult
from tpuctl.config.options.run import LaunchOptions
from tpuctl.config.options.up import UpArguments
from tpuctl.events import Event


def up(*, client: Client | None = None, **options: Unpack[UpArguments]) -> Cluster:
    """Create a TPU slice, a controller VM and a bucket, or finish creating them."""
    return (client or Client()).plan_up(**options).apply()


def launch(
    job: str | Path | None = None,
    args: Sequence[str] = (),
    *,
    yes: bool = False,
    client: Client | None = None,
    **options: Unpack[LaunchOptions],
) -> Run:
    """Create a cluster and queue one run. The cluster deletes itself when the run ends."""
    client = client or Client()
    plan = client.plan_launch(job, args, **options)
    for warning in plan.warnings:
        client._on_event(Event("run", warning, "warning"))
    return plan.apply(yes=yes)


def create_vm(*, client: Client | None = None, **options: Unpack[UpArguments]) -> Cluster:
    """Add a controller VM to the named cluster or your only one, or start a cluster with it."""
    client = client or Client()
    options["name"], options["vm_only"] = client._name_to_extend(options.get("name")), True
    return up(client=client, **options)


def create_tpu(*, client: Client | None = None, **options: Unpack[UpArguments]) -> Cluster:
    """Add a TPU to the named cluster or your only one, or start a cluster with it."""
    client = client or Client()
    options["name"], options["tpu_only"] = client._name_to_extend(options.get("name")), True
    return up(client=client, **options)


def down(
    name: str | None = None, *, purge: bool = False, yes: bool = False, client: Client | None = None
) -> DownResult:
    """Delete the slice, the VM and, unless it holds the only copy of something, the bucket."""
    return (client or Client()).plan_down(name, purge=purge).apply(yes=yes)


def delete_tpu(
    name: str | None = None, *, purge: bool = False, yes: bool = False, client: Client | None = None
) -> DownResult:
    """Delete the slice. If the cluster has no VM, this is `down`."""
    return (client or Client()).plan_down(name, only="tpu", purge=purge).apply(yes=yes)


def delete_vm(
    name: str | None = None, *, purge: bool = False, yes: bool = False, client: Client | None = None
) -> DownResult:
    """Delete the controller VM. If the cluster has no slice, this is `down`."""
    return (client or Client()).plan_down(name, only="vm", purge=purge).apply(yes=yes)
