"""Train a residual network on MNIST, across every host of the slice."""

import argparse
import os
from typing import Any

from trainlib import flags, launch
from trainlib.host import is_rehearsal
from trainlib.job import Classifier
from trainlib.schedule import Recipe

FULL = Recipe(epochs=30, batch_size=128, learning_rate=3e-3)
REHEARSAL = Recipe(epochs=2, batch_size=64, learning_rate=1e-2, largest_batch=64)


def main() -> None:
    rehearsal = is_rehearsal(os.environ)
    parser = flags.parser("resnet", __doc__)
    parser.add_argument(
        "--depth",
        type=_depth,
        default=8 if rehearsal else 20,
        metavar="N",
        help="layers: 8, 14, 20, 26 and so on (default: 20; 8 in rehearsal)",
    )
    chosen = parser.parse_args()

    def network(image_shape: tuple[int, ...], classes: int) -> Any:
        # Not at the top: Keras must load after trainlib has set it up, and --help need not wait.
        from residual import resnet

        # Halving the image at once leaves a CPU a quarter of the arithmetic.
        return resnet(image_shape, classes, depth=chosen.depth, first_stride=2 if rehearsal else 1)

    recipe = REHEARSAL if rehearsal else FULL
    launch.main(Classifier(network, recipe, flags.Options.from_flags(chosen)))


def _depth(text: str) -> int:
    depth = flags.whole_number(8)(text)
    below = depth - (depth - 2) % 6
    if depth != below:
        raise argparse.ArgumentTypeError(
            f"this ResNet has 6n + 2 layers, so not {depth}: try {below} or {below + 6}"
        )
    return depth


if __name__ == "__main__":
    main()
