"""Draws a run's loss and accuracy."""

import logging
import statistics
from pathlib import Path

from trainlib.history import History

_POINTS = 60


def draw(history: History, title: str, path: Path, rival: tuple[str, float] | None = None) -> None:
    """`rival` is the name and the held-out loss of a model to beat."""
    # On a new host it announces that it is building its font cache.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    # Imported here because only one host draws, and only once.
    from matplotlib.figure import Figure

    width = max(len(history.training) // _POINTS, 1)
    windows = [history.training[at : at + width] for at in range(0, len(history.training), width)]
    measures = history.training[0].measures
    figure = Figure(figsize=(5 * len(measures), 4), layout="constrained")
    figure.suptitle(title)
    for position, measure in enumerate(measures, start=1):
        axes = figure.add_subplot(
            1, len(measures), position, xlabel="step", ylabel=measure.replace("_", " ")
        )
        axes.plot(
            [window[-1].step for window in windows],
            [statistics.fmean(score.measures[measure] for score in window) for window in windows],
            label="training",
        )
        axes.plot(
            [score.step for score in history.held_out],
            [score.measures[measure] for score in history.held_out],
            marker="o",
            label="held out",
        )
        if rival and measure == "loss":
            axes.axhline(rival[1], color="green", linestyle="--", label=rival[0])
        for index, step in enumerate(history.resumed_at):
            axes.axvline(step, color="grey", linestyle=":", label=None if index else "resumed")
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.02 if measure == "accuracy" else None)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, format="png", dpi=110)
