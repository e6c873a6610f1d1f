"""`gc` as text: a line for each resource in a pipe, and a short paragraph on a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from itertools import groupby

from tpuctl import units
from tpuctl.api.gc_plan import GcPlan
from tpuctl.cli.output.cluster_views import age
from tpuctl.cli.output.ui import Ui, table
from tpuctl.cluster.gc.delete import GcResult
from tpuctl.cluster.gc.report import Finding
from tpuctl.resources.machines import NOUNS

_HEADINGS = {
    "orphaned": ("Orphaned", "bold red"),
    "unknown": ("Unknown (could not be checked)", "bold yellow"),
    "kept": ("Kept (has your files)", "bold"),
    "in-use": ("In use", "bold green"),
    "theirs": ("Owned by other users", "bold"),
    "foreign": ("Not created by tpuctl", "bold"),
}
_HEAD = ("KIND", "NAME", "ZONE", "STATE", "AGE", "OWNER", "PRICE", "VERDICT", "WHY")
_WIDEST = 100


def listing(ui: Ui, plan: GcPlan) -> None:
    if not plan.resources:
        if plan.complete:
            kinds = "TPU, queued resource, VM, instance group, disk or bucket"
            ui.say(f"Project {plan.project} has no {kinds}.")
        return
    if sys.stdout.isatty():
        _paragraphs(ui, plan.resources)
    else:
        table(ui, _HEAD, [_row(found) for found in plan.resources], right=(6,))
    if not ui.as_json:
        ui.note(f"Total: {_total(plan.resources)}.", "bold")
        ui.note(f"List prices as of {plan.prices_as_of}.", "dim")


def deletions(ui: Ui, plan: GcPlan, *, show: Callable[..., None]) -> None:
    ui.warn(plan.needs_consent)
    if plan.deletes:
        show(f"Plan for project {plan.project}:", "bold")
    for item in plan.deletes:
        show(f"  delete  {item}")


def next_step(ui: Ui, plan: GcPlan, *, dry_run: bool) -> None:
    if not ui.as_json and any(found.verdict == "kept" for found in plan.resources):
        ui.note(f"`{ui.command('down -n CLUSTER --purge')}` deletes a kept bucket.", "dim")
    if dry_run:
        deletions(ui, plan, show=ui.say)
        ui.note("Dry run: nothing was changed.")
    elif plan.deletes:
        orphans = units.count(len(plan.deletes), "orphan")
        ui.note(f"`{ui.command('gc --delete')}` deletes {orphans}.")


def collected(ui: Ui, result: GcResult) -> None:
    mark = " (simulated)" if ui.simulated else ""
    if result.deleted:
        ui.say(f"Deleted {units.count(len(result.deleted), 'orphan')}{mark}.", "bold")
    else:
        ui.say(f"Nothing was deleted{mark}.")
    for kept in result.kept:
        ui.say(f"Kept {kept.url}: it has {', and '.join(kept.holds)}.")
    if result.logs:
        ui.note(f"Logs are saved in {result.logs.parent}", "dim")
    ui.result(result)


def _row(found: Finding) -> tuple[str, ...]:
    return (
        found.kind,
        found.name,
        found.zone,
        found.state or "-",
        age(found.age),
        found.owner or "-",
        _price(found),
        found.verdict,
        f"{found.reason} {_price_note(found)}".strip(),
    )


def _paragraphs(ui: Ui, resources: Sequence[Finding]) -> None:
    width = min(shutil.get_terminal_size().columns, _WIDEST) - 1
    wrapper = textwrap.TextWrapper(width, " " * 4, " " * 4, break_on_hyphens=False)
    for verdict, some in groupby(resources, lambda found: found.verdict):
        ui.say(*_HEADINGS[verdict])
        for found in some:
            title, price = f"  {NOUNS.get(found.kind, found.kind)} {found.name}  ", _price(found)
            ui.say(title + price.rjust(width - len(title)))
            old = "" if found.age is None else f"{units.duration(found.age)} old"
            facts = ", ".join(filter(None, (found.type, found.zone, found.state, old, found.owner)))
            why = f"{'' if verdict == 'foreign' else found.reason} {_price_note(found)}".strip()
            for line in (*wrapper.wrap(facts), *wrapper.wrap(why)):
                ui.say(line, "dim")
        ui.say()


def _price(found: Finding) -> str:
    if found.price is None:
        return "unknown"
    amount = "<$0.01" if 0 < found.price < 0.005 else units.dollars(found.price)
    return f"{amount}/{'h' if found.price_per == 'hour' else 'mo'}"


def _price_note(found: Finding) -> str:
    return f"Price: {found.price_note}." if found.price_note else ""


def _total(resources: Sequence[Finding]) -> str:
    sums = {
        per: sum(found.price or 0.0 for found in resources if found.price_per == per)
        for per in ("hour", "month")
    }
    terms = [f"{units.dollars(sums['hour'])} an hour"] if sums["hour"] else []
    terms += [f"{units.dollars(sums['month'])} a month for storage"] if sums["month"] else []
    if unknown := sum(found.price is None for found in resources):
        terms.append(f"{unknown} of unknown price")
    return ", plus ".join(terms) or "none of these is billing now"
