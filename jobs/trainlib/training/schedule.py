"""Works out the steps, batch size and learning rate from a job's defaults and the flags."""

import math
from dataclasses import dataclass

from trainlib.errors import UsageError
from trainlib.flags import Options

_BATCH_PER_DEVICE = 32
_MIN_STEPS_PER_EPOCH = 50
_REPORTS = 20
_SIMULATED_REPORTS = 8


@dataclass(frozen=True)
class Hyperparameters:
    """A job's defaults. On a large slice the batch grows, and the learning rate with it."""

    epochs: int
    batch_size: int
    learning_rate: float
    # Past this, a small dataset gives too few updates to learn from.
    max_batch_size: int = 2048
    weight_decay: float = 0.0
    # The share of the steps for which the rate stays at its peak.
    hold: float = 0.0
    # On real hosts, so that a small dataset still gets enough updates.
    min_steps: int = 1000


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    report_every: int
    hold_steps: int = 0

    @property
    def warmup_steps(self) -> int:
        return self.steps // 10

    def rate(self, done: int) -> float:
        """After `done` steps: up from a tenth of the peak, level, then down a cosine to zero."""
        if done < self.warmup_steps:
            return self.learning_rate * (0.1 + 0.9 * done / self.warmup_steps)
        decay_from = self.warmup_steps + self.hold_steps
        decayed = max(done - decay_from, 0) / (self.steps - decay_from)
        return self.learning_rate * (1 + math.cos(math.pi * decayed)) / 2


def plan(
    defaults: Hyperparameters, options: Options, *, examples: int, devices: int, simulated: bool
) -> Schedule:
    batch_size = options.batch_size or _batch_size(defaults, devices, examples)
    if batch_size % devices:
        raise UsageError(
            f"--batch-size {batch_size} cannot be split evenly over {devices} devices. "
            f"Try {math.ceil(batch_size / devices) * devices}."
        )
    steps = options.steps or math.ceil((options.epochs or defaults.epochs) * examples / batch_size)
    if not (options.steps or options.epochs or simulated):
        steps = max(steps, defaults.min_steps)
    # Adam's rate follows the square root of the batch, where plain SGD's would follow the batch.
    growth = math.sqrt(min(batch_size, defaults.max_batch_size) / defaults.batch_size)
    reports = _SIMULATED_REPORTS if simulated else _REPORTS
    return Schedule(
        steps=steps,
        batch_size=batch_size,
        learning_rate=options.learning_rate or defaults.learning_rate * growth,
        report_every=options.report_every or math.ceil(steps / reports),
        hold_steps=int(steps * defaults.hold),
    )


def _batch_size(defaults: Hyperparameters, devices: int, examples: int) -> int:
    most = min(defaults.max_batch_size, examples // _MIN_STEPS_PER_EPOCH)
    wanted = max(defaults.batch_size, min(_BATCH_PER_DEVICE * devices, most))
    return max(wanted // devices, 1) * devices
