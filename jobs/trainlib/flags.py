"""The command line that every bundled job shares."""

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


@dataclass(frozen=True)
class ImageOptions:
    image_size: int | None = None
    augment: str | None = None

    @classmethod
    def from_flags(cls, flags: argparse.Namespace) -> "ImageOptions":
        return cls(flags.image_size, flags.augment)


def parser(job: str, description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(prog=job, description=description, allow_abbrev=False)
    count = whole_number(1)
    length = flags.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=count, metavar="N", help="passes over the training data")
    length.add_argument("--steps", type=count, metavar="N", help="train for this many batches")
    flags.add_argument(
        "--batch-size",
        type=count,
        metavar="N",
        help="examples per step over all devices together (default: to suit the slice)",
    )
    flags.add_argument(
        "--learning-rate",
        type=_rate,
        metavar="X",
        help="the peak, between warm-up and cosine decay (default: to suit the batch size)",
    )
    flags.add_argument(
        "--checkpoint-every",
        type=count,
        metavar="STEPS",
        help="steps between checkpoints (default: by the clock, every 30 s; 5 s in a simulation)",
    )
    flags.add_argument(
        "--report-every",
        type=count,
        metavar="STEPS",
        help="steps between scores on the held-out data (default: 20 in all; 8 in a simulation)",
    )
    flags.add_argument(
        "--pace",
        type=_rate,
        metavar="SECONDS",
        help="let no step take less, which leaves time to simulate a preemption",
    )
    flags.add_argument(
        "--precision",
        choices=("float32", "bfloat16"),
        help="for computing; weights stay float32 (default: bfloat16 on a TPU, else float32)",
    )
    flags.add_argument(
        "--seed",
        type=whole_number(0, 2**31 - 1),
        default=0,
        metavar="N",
        help="for the first weights and the order of the data (default: 0)",
    )
    flags.add_argument(
        "--cache-mb",
        type=whole_number(0),
        metavar="N",
        help="disk for copies of the bucket's files on each host (default: half of what is free)",
    )
    return flags


def image_parser(job: str, description: str | None) -> argparse.ArgumentParser:
    flags = parser(job, description)
    flags.add_argument(
        "--image-size",
        type=whole_number(8, 1024),
        metavar="PIXELS",
        help="resize to this square (default: raw images as they are, others to suit the job)",
    )
    flags.add_argument(
        "--augment",
        choices=("none", "shift", "flip", "crop"),
        help="shift by a few pixels; also flip left to right; or crop at random and flip "
        "(default: to suit the job and the data)",
    )
    return flags


def whole_number(least: int, most: float = math.inf) -> Callable[[str], int]:
    bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"

    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {bounds}")
        return int(text)

    return parse


def _rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 < rate < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number, such as 0.001")
    return rate
