"""What the data commands print."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tpuctl import units
from tpuctl.cli.output.ui import Ui, table
from tpuctl.data.public.catalog import ENTRIES

if TYPE_CHECKING:
    from tpuctl.api.data import DataSet, PushPlan
    from tpuctl.data.inspect.inspection import Inspection
    from tpuctl.data.inspect.stats import FeatureInfo

_MAX_CLASSES = 30
_BAR = 20


def inspection(ui: Ui, found: "Inspection") -> None:
    packed = sorted({file.compression for file in found.files} - {""})
    files = (
        f"{units.count(len(found.files), 'file')}, {', '.join([units.size(found.bytes), *packed])}"
    )
    ui.say(f"{found.source}: {units.count(found.records, 'record')} in {files}", "bold")
    matches = f", and the data matches the manifest of {found.manifest}"
    ui.say(f"All checksums are valid{'' if found.manifest is None else matches}.\n")
    rows = [(name, f"{s.files:,}", f"{s.records:,}") for name, s in found.splits.items()]
    table(ui, ("SPLIT", "FILES", "RECORDS"), rows, right=(1, 2))
    if found.features:
        ui.say()
        head = ("FEATURE", "TYPE", "RECORDS", "LENGTH", "VALUES")
        table(ui, head, [_feature(feature) for feature in found.features], right=(2,))
    _classes(ui, found)
    ui.warn(found.warnings)
    if found.sheet:
        ui.note(f"Saved sample images to {found.sheet}.")
    ui.result(found)


def _feature(feature: "FeatureInfo") -> tuple[str, ...]:
    values = _span(feature.range) + " bytes" * (feature.type == "bytes") if feature.range else ""
    return feature.name, feature.type, f"{feature.records:,}", _span(feature.length), values


def _span(ends: tuple[float, float]) -> str:
    return " to ".join(dict.fromkeys(f"{n:,}" if isinstance(n, int) else f"{n:g}" for n in ends))


def _classes(ui: Ui, found: "Inspection") -> None:
    splits = {name: split.classes for name, split in found.splits.items() if split.classes}
    names = dict.fromkeys(name for classes in splits.values() for name in classes)
    totals = {name: sum(classes.get(name, 0) for classes in splits.values()) for name in names}
    if not totals:
        return
    shown, most = list(totals), max(totals.values())
    if len(shown) > _MAX_CLASSES:
        ranked = sorted(shown, key=lambda name: -totals[name])
        shown = ranked[:5] + ranked[-5:]
    rows = [
        (
            name,
            *(f"{classes.get(name, 0):,}" for classes in splits.values()),
            "#" * -(-totals[name] * _BAR // most),
        )
        for name in shown
    ]
    ui.say()
    table(ui, ("CLASS", *map(str.upper, splits), ""), rows, right=range(1, len(splits) + 1))
    if len(shown) < len(totals):
        ui.say(f"These are the largest and smallest of {len(totals):,} classes; --json has all.")


def pushed(ui: Ui, plan: "PushPlan", *, dry_run: bool) -> None:
    verb = "Would upload" if dry_run else "Uploaded"
    there = f"; {plan.skipped:,} already uploaded" if plan.skipped else ""
    there += f"; {len(plan.deletes):,} {'to delete' if dry_run else 'deleted'}" * bool(plan.deletes)
    ui.say(
        f"{verb} {units.count(plan.files, 'file')} ({units.size(plan.bytes)}) to {plan.url}{there}."
    )
    if dry_run:
        ui.warn(plan.needs_consent)
        ui.note("Dry run: nothing was changed.")
    else:
        ui.note(f"To use it: `{ui.command(f'run JOB --data {shlex.quote(plan.data)}')}`.")
    ui.result(plan, dry_run=dry_run)


def listing(ui: Ui, cluster: str | None, held: Sequence["DataSet"]) -> None:
    about = {name: entry.description for name, entry in ENTRIES.items()}
    table(ui, ("BUILT-IN", "DESCRIPTION"), list(about.items()))
    rows = [
        (
            s.name,
            s.kind + ", unfinished" * (not s.whole),
            f"{s.files:,}",
            units.size(s.bytes),
            s.url,
        )
        for s in held
    ]
    if rows:
        ui.say()
        table(ui, ("IN THE BUCKET", "KIND", "FILES", "SIZE", "URL"), rows, right=(2, 3))
    elif cluster:
        ui.note(f"The bucket of cluster {cluster} has no datasets.")
    named = [{"name": name, "description": text} for name, text in about.items()]
    ui.result({"named": named, "cluster": cluster, "bucket": held})
