"""Train a residual network on any images, from digits to ImageNet, across the whole slice."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

# On a host trainlib is beside this file. In a checkout it is one folder up.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from trainlib import flags, launch
from trainlib.host import is_rehearsal
from trainlib.job import Classifier
from trainlib.schedule import Recipe

FULL = Recipe(epochs=30, batch_size=128, learning_rate=5e-3, weight_decay=0.05)
# A network with a hundred times the weights needs a gentler rate.
BOTTLENECK = Recipe(epochs=90, batch_size=256, learning_rate=1e-3, weight_decay=0.1)
REHEARSAL = Recipe(epochs=2, batch_size=64, learning_rate=1e-2, largest_batch=64)

DEPTHS = (8, 14, 20, 26, 32, 38, 44, 50)


def main() -> None:
    rehearsal = is_rehearsal(os.environ)
    parser = flags.image_parser("resnet", __doc__)
    parser.add_argument(
        "--depth",
        type=_depth,
        default=8 if rehearsal else 20,
        metavar="N",
        help="layers: 8, 14, 20 and so on to 44, or 50 for the wide network of bottleneck blocks "
        "that suits ImageNet (default: 20; 8 in a simulation)",
    )
    chosen = parser.parse_args()

    def network(image_shape: tuple[int, ...], classes: int) -> Any:
        # Not at the top: Keras must load after trainlib has set it up, and --help need not wait.
        from residual import resnet

        # Halving the image at once leaves a CPU a quarter of the arithmetic.
        return resnet(image_shape, classes, depth=chosen.depth, first_stride=2 if rehearsal else 1)

    full = BOTTLENECK if chosen.depth == 50 else FULL
    launch.main(
        Classifier(
            network,
            REHEARSAL if rehearsal else full,
            flags.Options.from_flags(chosen),
            flags.ImageOptions.from_flags(chosen),
            encoded_size=32 if rehearsal else 224,
        )
    )


def _depth(text: str) -> int:
    depth = flags.whole_number(DEPTHS[0], DEPTHS[-1])(text)
    if depth not in DEPTHS:
        below = max(each for each in DEPTHS if each < depth)
        raise argparse.ArgumentTypeError(
            f"this ResNet has 6n + 2 layers, so not {depth}: try {below} or {below + 6}"
        )
    return depth


if __name__ == "__main__":
    main()
