"""Plans, statuses and teardowns as text."""

from collections.abc import Sequence

from tpuctl import units
from tpuctl.api.down_plan import DownPlan
from tpuctl.api.up_plan import UpPlan
from tpuctl.cli.ui import Ui, columns, table
from tpuctl.cluster.disposal import Kept
from tpuctl.cluster.status import ClusterStatus, HostStatus, MachineStatus
from tpuctl.cluster.teardown import DownResult

_NOUNS = {"tpu": "TPU", "vm": "VM"}
_COLOURS = {"ready": "green", "lost": "red", "degraded": "yellow", "unknown": "yellow"}
_MOST_HOSTS = 8


def up_plan(ui: Ui, plan: UpPlan, *, dry_run: bool) -> None:
    show = ui.say if dry_run else ui.note
    ui.warn((*plan.warnings, *plan.needs_consent))
    if plan.changes or dry_run:
        show(f"Plan for cluster {plan.name} in project {plan.project}, as {plan.account}:", "bold")
        rows = [
            (
                step.action,
                _NOUNS.get(step.kind, step.kind),
                step.description,
                step.location,
                step.price_note if step.hourly_price is None else _hourly(step.hourly_price),
            )
            for step in plan.steps
        ]
        for line in columns(rows, indent="  "):
            show(line)
        each_minute = units.dollars(plan.hourly_price / 60)
        show(f"  Total: {_hourly(plan.hourly_price)}, {each_minute} a minute, until `down`.")
        show(f"  List prices of {plan.prices_as_of}.", "dim")
        for step in plan.steps:
            if step.kind == "tpu" and step.price_note:
                show(f"  The TPU's price is {step.price_note}.", "dim")
    if dry_run:
        ui.note("Dry run: nothing was changed.")
        ui.result(plan, dry_run=True)


def arrived(ui: Ui, status: ClusterStatus, *, changed: bool, named: bool) -> None:
    slice_ = (
        f"{status.size} with {units.count(len(status.hosts), 'host')}" if status.tpu else "a VM"
    )
    ui.say(
        f"Cluster {status.name} {'is' if changed else 'was already'} {status.state}{_mark(ui)}: "
        f"{slice_} in {status.zone}, {_hourly(status.hourly_price)}.",
        "bold",
    )
    name = f" -n {status.name}" if named else ""
    step = f"run mnist{name}" if status.tpu else f"create-tpu{name} --size SIZE"
    ui.note(f"Next: `{ui.command(step)}`. To stop paying: `{ui.command('down' + name)}`.", "dim")
    ui.result(status)


def status(ui: Ui, cluster: ClusterStatus, now: float) -> None:
    ui.say(
        f"Cluster {cluster.name} is {cluster.state}{_mark(ui)}",
        f"bold {_COLOURS.get(cluster.state, '')}",
    )
    rows = [("Project", cluster.project), ("Owner", cluster.owner), ("Bucket", cluster.url)]
    if cluster.reason:
        rows.insert(0, ("Why", cluster.reason))
    if cluster.tpu:
        rows.append(("TPU", _machine(cluster.tpu, f"{cluster.size} {cluster.capacity}")))
        rows += (
            ("" if index else "Hosts", line)
            for index, line in enumerate(_hosts(cluster.hosts, now))
        )
    if cluster.vm:
        controller = "".join(f", controller {_health(host, now)}" for host in cluster.vm.hosts)
        rows.append(("VM", _machine(cluster.vm, cluster.vm.type) + controller))
    if cluster.created_at and cluster.state != "ended":
        age = units.duration(now - cluster.created_at)
        rows.append(("Price", f"{_hourly(cluster.hourly_price)}; up for {age}"))
    if run := cluster.run:
        rows.append(("Run", f"{run.id} {run.state}" + (f": {run.reason}" if run.reason else "")))
    for line in columns(rows, indent="  "):
        ui.say(line)
    if cluster.state == "lost":
        up, down = (ui.command(f"{verb} -n {cluster.name}") for verb in ("up", "down"))
        ui.note(f"`{up}` replaces what is lost; `{down}` removes the rest.", "dim")
    ui.result(cluster)


def listing(ui: Ui, clusters: Sequence[ClusterStatus], now: float) -> None:
    rows = [
        (
            cluster.name,
            cluster.state,
            cluster.size or "-",
            cluster.zone or cluster.region or "-",
            _hourly(cluster.hourly_price),
            units.duration(now - cluster.created_at).replace(" ", "")
            if cluster.created_at
            else "-",
            cluster.owner,
        )
        for cluster in clusters
    ]
    if rows:
        table(ui, ("NAME", "STATE", "SIZE", "ZONE", "PRICE", "AGE", "OWNER"), rows)
    else:
        ui.note("There are no clusters.")
    ui.result(clusters)


def down_plan(ui: Ui, plan: DownPlan, *, dry_run: bool) -> None:
    show = ui.say if dry_run else ui.note
    ui.warn((*plan.warnings, *plan.needs_consent))
    if plan.deletes:
        show(f"Plan for cluster {plan.name} in project {plan.project}:", "bold")
        for item in plan.deletes:
            show(f"  delete  {item}")
        for kept in plan.keeps:
            show(f"  keep    {kept.url}, which holds {', and '.join(kept.holds)}")
    if dry_run:
        ui.note("Dry run: nothing was changed." if plan.deletes else "There is nothing to delete.")
        ui.result(plan, dry_run=True)


def gone(ui: Ui, plan: DownPlan, result: DownResult) -> None:
    if not result.deleted:
        ui.say(f"There is nothing to delete{_mark(ui)}.")
    elif plan.ends_cluster:
        rest = "Only its bucket is left." if result.kept else "Nothing of it is left to bill."
        ui.say(f"Cluster {plan.name} is down{_mark(ui)}. {rest}", "bold")
    else:
        deleted = " and ".join(map(str, result.deleted))
        ui.say(
            f"Deleted {deleted}{_mark(ui)}. The rest of cluster {plan.name} still bills.", "bold"
        )
    for kept in result.kept:
        _kept(ui, kept, plan.name)
    if result.logs:
        ui.note(f"Logs are saved in {result.logs}", "dim")
    ui.result(result, name=plan.name)


def _kept(ui: Ui, kept: Kept, name: str | None) -> None:
    cost = f"{units.size(kept.bytes)}, {units.dollars(kept.monthly_cost)} a month"
    ui.say(f"Kept {kept.url} ({cost}): it holds {', and '.join(kept.holds)}.")
    fetch, purge = ui.command(f"fetch -n {name}"), ui.command(f"down -n {name} --purge")
    ui.say(f"`{fetch}` downloads outputs, and `{purge}` deletes it all.")


def _machine(machine: MachineStatus, what: str) -> str:
    problem = f" ({machine.problem})" if machine.problem else ""
    what = f", {what}" if machine.type else ""
    return f"{machine.name}{what}, {machine.zone}, {machine.state}{problem}"


def _hosts(hosts: Sequence[HostStatus], now: float) -> list[str]:
    shown = hosts if len(hosts) <= _MOST_HOSTS else [h for h in hosts if h.state != "ready"]
    lines = columns([(str(h.worker), h.address, _health(h, now)) for h in shown[:_MOST_HOSTS]])
    if len(hosts) > _MOST_HOSTS:
        lines.insert(0, f"{len(hosts) - len(shown)} of {len(hosts)} ready")
    return lines


def _health(host: HostStatus, now: float) -> str:
    silent = host.state == "silent" and host.heard_at
    since = f" for {units.duration(now - (host.heard_at or now))}" if silent else ""
    return f"{host.state}{since}" + (f": {host.problem}" if host.problem else "")


def _hourly(price: float) -> str:
    return f"{units.dollars(price)}/h"


def _mark(ui: Ui) -> str:
    return " (simulated)" if ui.simulated else ""
