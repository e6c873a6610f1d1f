"""Draws curves.png, confusion.png and schedule.png."""

import io
import logging
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainlib.training.history import History
from trainlib.training.schedule import Schedule

_MAX_NAMED = 20
_CURVE_POINTS = 60


def curves(history: History, title: str, baseline: tuple[str, float] | None = None) -> bytes:
    """`baseline` is the name and the test loss of a model to compare with."""
    width = max(len(history.training) // _CURVE_POINTS, 1)
    windows = [history.training[at : at + width] for at in range(0, len(history.training), width)]
    names = history.training[0].values
    figure = _figure((5 * len(names), 4))
    figure.suptitle(title)
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        axes.plot(
            [window[-1].step for window in windows],
            [statistics.fmean(score.values[name] for score in window) for window in windows],
            label="training",
        )
        axes.plot(
            [score.step for score in history.held_out],
            [score.values[name] for score in history.held_out],
            marker="o",
            label="test",
        )
        if baseline and name == "loss":
            axes.axhline(baseline[1], color="green", linestyle="--", label=baseline[0])
        for index, step in enumerate(history.resumed_at):
            axes.axvline(step, color="gray", linestyle=":", label=None if index else "resumed")
        axes.set(xlabel="step", ylabel=name.replace("_", " "))
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.02 if name == "accuracy" else None)
        axes.grid(alpha=0.3)
        axes.legend()
    return _png(figure, dpi=110)


def confusion(labels: NDArray[Any], predicted: NDArray[Any], classes: Sequence[str]) -> bytes:
    """Return a PNG with a row for each true class and a column for each predicted one."""
    counts = np.zeros((len(classes), len(classes)), np.int32)
    np.add.at(counts, (labels, predicted), 1)
    title = f"{len(labels):,} test images"
    axes = _figure((6.5, 6)).add_subplot(title=title, xlabel="predicted", ylabel="true")
    # The square root keeps a few mistakes visible beside a full diagonal.
    shades = np.sqrt(counts / counts.max())
    axes.imshow(shades, cmap="Blues", vmin=0)
    if len(classes) <= _MAX_NAMED:
        names = _drawable(classes)
        slant = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 2 else {}
        axes.set_xticks(range(len(names)), names, **slant)
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(counts):
            color = "white" if shades[row, column] > 0.6 else "black"
            axes.text(
                column, row, counts[row, column], ha="center", va="center", color=color, size=8
            )
    return _png(axes.figure)


def _drawable(classes: Sequence[str]) -> list[str]:
    """A name with characters that the font does not have is replaced by its label."""
    from matplotlib import font_manager

    known = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    # Between dollar signs, a name would be parsed as mathematics.
    return [
        name.replace("$", r"\$") if all(ord(each) in known for each in name) else f"class {label}"
        for label, name in enumerate(classes)
    ]


def schedule(plan: Schedule) -> bytes:
    title = f"Peak {plan.learning_rate:.2g}, for batches of {plan.batch_size:,}"
    axes = _figure((6, 3)).add_subplot(title=title, xlabel="step", ylabel="learning rate")
    steps = range(0, plan.steps, max(plan.steps // 500, 1))
    axes.plot([done + 1 for done in steps], [plan.rate(done) for done in steps])
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    return _png(axes.figure)


def _figure(size: tuple[float, float]) -> Any:
    # On a new host it announces that it is building its font cache.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    # Imported here because only one host draws.
    from matplotlib.figure import Figure

    return Figure(figsize=size, layout="constrained")


def _png(figure: Any, dpi: int = 90) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=dpi)
    return content.getvalue()
