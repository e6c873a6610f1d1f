"""The command-line flags that the example jobs share."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the job, which makes it once it has seen the slice and the data."""

    epochs: int | None = None
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    checkpoint_every: int | None = None
    pace: float | None = None
    precision: str | None = None
    seed: int = 0
    report_every: int | None = None
    cache_mb: int | None = None

    @property
    def cache_bytes(self) -> int | None:
        return None if self.cache_mb is None else self.cache_mb * 10**6

    @classmethod
    def from_flags(cls, flags: argparse.Namespace) -> "Options":
        return cls(**{name: getattr(flags, name) for name in cls.__dataclass_fields__})


def parser(job: str, description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(prog=job, description=description, allow_abbrev=False)
    count = int_in_range(1)
    length = flags.add_mutually_exclusive_group()
    length.add_argument(
        "--epochs", type=count, metavar="N", help="number of passes over the training data"
    )
    length.add_argument("--steps", type=count, metavar="N", help="number of batches to train on")
    flags.add_argument(
        "--batch-size",
        type=count,
        metavar="N",
        help="global batch size, a multiple of the number of devices (default: 32 per device, "
        "within the job's own limits, and not growing past 2%% of the data)",
    )
    flags.add_argument(
        "--learning-rate",
        type=_positive_float,
        metavar="X",
        help="peak rate, after a warmup over 10%% of the steps and before a cosine decay "
        "(default: the job's own, scaled by the square root of the batch size)",
    )
    flags.add_argument(
        "--checkpoint-every",
        type=count,
        metavar="STEPS",
        help="steps between checkpoints (default: every 30 s, or 5 s in a simulation)",
    )
    flags.add_argument(
        "--report-every",
        type=count,
        metavar="STEPS",
        help="steps between evaluations (default: 20 evaluations per run, or 8 in a simulation)",
    )
    flags.add_argument(
        "--pace",
        type=_positive_float,
        metavar="SECONDS",
        help="minimum time per step, to leave time for simulating a preemption",
    )
    flags.add_argument(
        "--precision",
        choices=("float32", "bfloat16"),
        help="compute type; weights stay float32 (default: bfloat16 on a TPU, else float32)",
    )
    flags.add_argument(
        "--seed",
        type=int_in_range(0, 2**31 - 1),
        default=0,
        metavar="N",
        help="seed for the initial weights, data order and augmentation (default: 0)",
    )
    flags.add_argument(
        "--cache-mb",
        type=int_in_range(0),
        metavar="N",
        help="disk space for caching data files on each host (default: half of the free space)",
    )
    return flags


def image_parser(job: str, description: str | None) -> argparse.ArgumentParser:
    flags = parser(job, description)
    flags.add_argument(
        "--image-size",
        type=int_in_range(8, 1024),
        metavar="PIXELS",
        help="resize images to this square (default: raw images keep their size; JPEG and PNG "
        "get the model's usual size, such as 224, or 32 for mnist and in a simulation)",
    )
    flags.add_argument(
        "--augment",
        choices=("none", "shift", "flip", "crop"),
        help="shift moves images by up to 1/8 of their side; flip also mirrors half of them; "
        "crop takes a random part and mirrors half (default: none for mnist; otherwise shift if "
        "the class names look like digits, letters or directions, else flip for raw images and "
        "crop for JPEG and PNG). Use shift for writing, which must not be mirrored",
    )
    return flags


def int_in_range(minimum: int, most: float = math.inf) -> Callable[[str], int]:
    bounds = f"of at least {minimum}" if most == math.inf else f"from {minimum} to {most}"

    def parse(text: str) -> int:
        if not text.isdecimal() or not minimum <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {bounds}")
        return int(text)

    return parse


def _positive_float(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 < rate < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number, such as 0.001")
    return rate
