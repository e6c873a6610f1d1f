"""A classifier's own outputs: its confusion matrix, its schedule, and a file for Kaggle."""

import csv
import io
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainlib.schedule import Schedule

_MAX_NAMED = 20


def confusion(labels: NDArray[Any], guesses: NDArray[Any], classes: Sequence[str]) -> bytes:
    """Return a PNG with a row for each true class and a column for each guess."""
    counts = np.zeros((len(classes), len(classes)), np.int32)
    np.add.at(counts, (labels, guesses), 1)
    axes = _axes((6.5, 6), title=f"{len(labels):,} held-out images", xlabel="guess", ylabel="label")
    # The root keeps a few mistakes visible beside a full diagonal.
    shades = np.sqrt(counts / counts.max())
    axes.imshow(shades, cmap="Blues", vmin=0)
    if len(classes) <= _MAX_NAMED:
        names = _drawable(classes)
        slant = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 2 else {}
        axes.set_xticks(range(len(names)), names, **slant)
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(counts):
            colour = "white" if shades[row, column] > 0.6 else "black"
            axes.text(
                column, row, counts[row, column], ha="center", va="center", color=colour, size=8
            )
    return _png(axes)


def _drawable(classes: Sequence[str]) -> list[str]:
    """A name that the font cannot spell gives way to its label."""
    from matplotlib import font_manager

    known = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    # Between dollar signs, a name would be parsed as mathematics.
    return [
        name.replace("$", r"\$") if all(ord(each) in known for each in name) else f"class {label}"
        for label, name in enumerate(classes)
    ]


def schedule(plan: Schedule) -> bytes:
    title = f"Peak {plan.learning_rate:.2g}, for batches of {plan.batch_size:,}"
    axes = _axes((6, 3), title=title, xlabel="step", ylabel="learning rate")
    steps = range(0, plan.steps, max(plan.steps // 500, 1))
    axes.plot([done + 1 for done in steps], [plan.rate(done) for done in steps])
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    return _png(axes)


def submission(rows: NDArray[Any], guesses: NDArray[Any], classes: Sequence[str]) -> bytes:
    """Return a CSV in the form that Kaggle's Digit Recognizer takes."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("ImageId", "Label"))
    writer.writerows((rows[at], classes[guesses[at]]) for at in np.argsort(rows))
    return text.getvalue().encode()


def _axes(size: tuple[float, float], **labels: str) -> Any:
    # On a new host it announces that it is building its font cache.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    # Imported here because only one host draws.
    from matplotlib.figure import Figure

    return Figure(figsize=size, layout="constrained").add_subplot(**labels)


def _png(axes: Any) -> bytes:
    content = io.BytesIO()
    axes.figure.savefig(content, format="png", dpi=90)
    return content.getvalue()
