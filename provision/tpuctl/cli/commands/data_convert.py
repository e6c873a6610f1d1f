"""The `data convert` command."""

import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpuctl.cli.invocation import of

if TYPE_CHECKING:
    from tpuctl.cli.output.ui import Ui
    from tpuctl.data.convert.convert import Converted, Progress

_CLASSES_SHOWN = 12
_SKIPPED_SHOWN = 10


def convert(
    context: typer.Context,
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE",
            help="Image folders, a CSV of pixels, NumPy arrays, IDX, CIFAR-10, text or an archive.",
        ),
    ],
    out: Annotated[
        Path,
        typer.Argument(
            metavar="OUT",
            help="The output folder: new, empty, or an earlier conversion to replace.",
        ),
    ],
    classes: Annotated[
        str,
        typer.Option(
            metavar="A,B,...",
            help="Class names in label order, from label 0. Renames classes; cannot reorder them.",
        ),
    ] = "",
    label_column: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The table column with the labels: a header, a number from 1, first or last. "
            "none ignores label tables, and reads a text that looks like a table as plain text.",
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The encoding of all text files and tables, such as cp1251. Default: detected.",
        ),
    ] = None,
    shape: Annotated[
        str | None,
        typer.Option(
            metavar="HxW",
            help="The image shape of a row of pixels: 28x20, 32x32x3, or 3x32x32 for channels "
            "first. Default: square.",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="How many images to decode in parallel. Default: one per core."
        ),
    ] = None,
) -> None:
    """Convert images, tables or text to shuffled TFRecord shards with a manifest."""
    from tpuctl.data.convert.convert import convert as run

    ui = of(context).ui
    names = [name.strip() for name in classes.split(",")] if classes else []
    with _bar() as show:
        converted = run(
            source,
            out,
            on_progress=show,
            classes=names,
            label_column=label_column,
            encoding=encoding,
            shape=shape,
            workers=workers,
        )
    _describe(ui, converted, out)
    ui.result(converted)


@contextmanager
def _bar() -> Iterator[Callable[["Progress"], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        tasks: dict[str, progress.TaskID] = {}

        def show(now: "Progress") -> None:
            if now.stage not in tasks:
                for earlier in tasks.values():
                    bar.update(earlier, visible=False)
                tasks[now.stage] = bar.add_task(now.stage, total=now.total)
            bar.update(tasks[now.stage], completed=now.done)

        yield show


def _describe(ui: "Ui", converted: "Converted", out: Path) -> None:
    from tpuctl import units

    ui.say(f"Converted {converted.kind} to {out} ({units.size(converted.size)}).", "bold")
    ui.say("  " + ", ".join(f"{count:,} {split}" for split, count in converted.counts.items()))
    if image := converted.features.get("image"):
        ui.say(f"  raw images of {'x'.join(map(str, image.shape))}")
    if converted.classes:
        totals = map(sum, zip(*converted.class_counts.values(), strict=True))
        named = [
            f"{name} ({total:,})" for name, total in zip(converted.classes, totals, strict=False)
        ]
        more = ", ..." if len(named) > _CLASSES_SHOWN else ""
        ui.say(f"  classes ({len(named):,}): {', '.join(named[:_CLASSES_SHOWN])}{more}")
    if encodings := Counter(converted.encodings.values()):
        said = (f"{name} ({units.count(files, 'file')})" for name, files in encodings.items())
        ui.say(f"  encoding: {', '.join(said)}")
    for note in converted.notes:
        ui.say(note)
    if skipped := converted.skipped:
        more = ", ... (--json lists them all)" if len(skipped) > _SKIPPED_SHOWN else ""
        ui.say(f"Files skipped ({len(skipped):,}): {', '.join(skipped[:_SKIPPED_SHOWN])}{more}")
    if not ui.as_json:
        ui.note(f"To check it, run `tpuctl data inspect {shlex.quote(str(out))}`.")
