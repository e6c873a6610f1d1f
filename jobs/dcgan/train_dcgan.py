"""Train a generator of small images against a discriminator, across every host of the slice."""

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
    import gan_run

    job = gan_run.Job(flags.Options.from_flags(given), given.width, given.image_size)
    return gan_run.train(job, host, team, scratch)


def main() -> None:
    parser = flags.parser("dcgan", __doc__)
    parser.add_argument(
        "--width",
        type=flags.whole_number(1),
        metavar="N",
        help="channels next to the image, doubled in each layer beyond (default: 64; 16 in "
        "rehearsal)",
    )
    parser.add_argument(
        "--image-size",
        type=flags.whole_number(8, 128),
        metavar="PIXELS",
        help="crop and scale the images to this square (default: raw images of up to 64 pixels "
        "stay as they are, and all others become 32)",
    )
    launch.run(partial(train, parser.parse_args()))


if __name__ == "__main__":
    main()
