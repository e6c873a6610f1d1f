"""Train two LSTM layers to predict the next character of a text, and then let them write."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

# A host has trainlib beside this file. Until the job is shipped, it is one folder up.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from trainlib import flags, launch
from trainlib.host import Host

if TYPE_CHECKING:
    from trainlib.team import Team


def train(given: argparse.Namespace, host: Host, team: "Team", scratch: Path) -> int:
    # Not at the top: Keras must load after trainlib has set it up, and --help need not wait.
    import text_run

    options = flags.Options.from_flags(given)
    job = text_run.Job(options, given.width, given.seed_line, given.temperature)
    return text_run.train(job, host, team, scratch)


def temperature(text: str) -> float:
    if not 0.01 <= float(text) <= 10:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0.01 to 10")
    return float(text)


def main() -> None:
    parser = flags.parser("shakespeare", __doc__)
    parser.add_argument(
        "--width",
        type=flags.whole_number(1),
        metavar="N",
        help="of the embedding and of each LSTM (default: 512; 64 in a simulation)",
    )
    parser.add_argument(
        "--seed-line",
        metavar="TEXT",
        help="what the samples continue (default: a line of the held-out text)",
    )
    parser.add_argument(
        "--temperature",
        type=temperature,
        default=0.8,
        metavar="X",
        help="lower gives safer samples, and higher wilder ones (default: 0.8)",
    )
    launch.run(partial(train, parser.parse_args()))


if __name__ == "__main__":
    main()
