"""Train a DCGAN that generates small images, on every host of the slice."""

import sys
from pathlib import Path

# On a host trainlib is beside this file. In a checkout it is one folder up.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from trainlib import flags, launch


def main() -> None:
    parser = flags.parser("dcgan", __doc__)
    parser.add_argument(
        "--width",
        type=flags.int_in_range(1),
        metavar="N",
        help="channels in the layers nearest the image, doubled in each deeper layer "
        "(default: 64, or 16 in a simulation)",
    )
    parser.add_argument(
        "--image-size",
        type=flags.int_in_range(8, 128),
        metavar="PIXELS",
        help="crop and scale the images to this square (default: raw images of up to 64 pixels "
        "stay as they are, and all others become 32)",
    )
    launch.main(parser.parse_args(), "gan_training")


if __name__ == "__main__":
    main()
