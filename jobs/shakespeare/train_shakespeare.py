"""Train a two-layer LSTM to predict the next character of a text, and then generate samples."""

import argparse
import sys
from pathlib import Path

# On a host trainlib is beside this file. In a checkout it is one folder up.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from trainlib import flags, launch


def temperature(text: str) -> float:
    if not 0.01 <= float(text) <= 10:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0.01 to 10")
    return float(text)


def main() -> None:
    parser = flags.parser("shakespeare", __doc__)
    parser.add_argument(
        "--width",
        type=flags.int_in_range(1),
        metavar="N",
        help="size of the embedding and of each LSTM (default: 512, or 64 in a simulation)",
    )
    parser.add_argument(
        "--seed-line",
        metavar="TEXT",
        help="the prompt that the samples continue (default: a line of the test text)",
    )
    parser.add_argument(
        "--temperature",
        type=temperature,
        default=0.8,
        metavar="X",
        help="sampling temperature, from 0.01 (repetitive) to 10 (random) (default: 0.8)",
    )
    launch.main(parser.parse_args(), "text_training")


if __name__ == "__main__":
    main()
