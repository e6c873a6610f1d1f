"""`doctor` as text: a line for each check, and under it the fix."""

import shutil
import sys
import textwrap
from collections.abc import Sequence

from rich.text import Text

from tpuctl import units
from tpuctl.api.doctor_plan import Change, Check, DoctorPlan
from tpuctl.cli.output.progress import plain
from tpuctl.cli.output.ui import Ui, columns

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red", "unknown": "dim"}
_MAX_WIDTH = 110


def report(ui: Ui, plan: DoctorPlan) -> None:
    width = max(len(check.name) for check in plan.checks)
    shown: set[str] = set()
    for check in plan.checks:
        # One disabled API or missing role can block several checks.
        again = check.status == "unknown" and not check.commands and check.fix in shown
        shown.add(check.fix)
        _check(ui, check, width, with_fix=not again)
    if ui.as_json:
        return
    if not plan.repairable:
        ui.note("The other checks were skipped. Fix this first.", "dim")
    if any(change.verb != "enable" for change in plan.changed):
        ui.note("New roles can take up to seven minutes to take effect.")
    if plan.healthy:
        ui.say(_summary(plan.checks), "bold")


def changes(ui: Ui, plan: DoctorPlan, planned: Sequence[Change], *, dry_run: bool) -> None:
    show = ui.say if dry_run else ui.note
    if not planned:
        show("There is nothing for --fix to change.")
        return
    show(f"Plan for project {plan.project}, as {plan.account}:", "bold")
    for line in columns([(change.verb, change.what) for change in planned], indent="  "):
        show(line)


def _check(ui: Ui, check: Check, width: int, *, with_fix: bool) -> None:
    head = f"  {check.name:<{width}}  "
    indent = " " * (len("unknown") + len(head))
    first, *rest = _wrapped(check.detail, len(indent))
    ui.say(Text(f"{check.status:<7}", _STYLES[check.status]) + Text(head, "bold") + plain(first))
    fix = ui.suggested(check.fix) if with_fix else ""
    for line in (*rest, *(_wrapped(fix, len(indent)) if fix else ())):
        ui.say(indent + line)
    for command in check.commands if with_fix else ():
        own = command.startswith("tpuctl ")
        line = ui.command(command.removeprefix("tpuctl ")) if own else command
        if not ui.as_json:
            # Not through rich, whose line breaks would cut a command that is to be copied.
            sys.stdout.write(f"{indent}  {line}\n")


def _wrapped(text: str, taken: int) -> list[str]:
    if not sys.stdout.isatty():
        return [" ".join(text.split())]
    room = max(30, min(_MAX_WIDTH, shutil.get_terminal_size().columns) - taken)
    return textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)


def _summary(checks: Sequence[Check]) -> str:
    warnings, unread = (sum(c.status == kind for c in checks) for kind in ("warning", "unknown"))
    rest = [units.count(warnings, "warning")] if warnings else []
    rest += [f"{units.count(unread, 'check')} could not be completed"] if unread else []
    return "; ".join(["No problems found", *rest]) + "."
