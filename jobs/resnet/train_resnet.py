"""Train a ResNet on any images, from digits to ImageNet, on every host of the slice."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

# On a host trainlib is beside this file. In a checkout it is one folder up.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from trainlib import flags
from trainlib.classifier.config import Classifier
from trainlib.host import is_simulated
from trainlib.training.schedule import Hyperparameters

DEFAULTS = Hyperparameters(epochs=30, batch_size=128, learning_rate=5e-3, weight_decay=0.05)
# A network with a hundred times the weights needs a gentler rate.
BOTTLENECK = Hyperparameters(epochs=90, batch_size=256, learning_rate=1e-3, weight_decay=0.1)
SHORT_SCHEDULE = Hyperparameters(epochs=2, batch_size=64, learning_rate=1e-2, max_batch_size=64)

DEPTHS = (8, 14, 20, 26, 32, 38, 44, 50)


def main() -> None:
    simulated = is_simulated(os.environ)
    parser = flags.image_parser("resnet", __doc__)
    parser.add_argument(
        "--depth",
        type=_depth,
        default=8 if simulated else 20,
        metavar="N",
        help="number of layers: 8, 14, 20 and so on to 44 for the CIFAR networks, or 50 for "
        "ImageNet's ResNet-50 (default: 20, or 8 in a simulation)",
    )
    args = parser.parse_args()

    def network(image_shape: tuple[int, ...], classes: int) -> Any:
        # Not at the top: Keras must load after trainlib has set it up, and --help need not wait.
        from resnet_model import resnet

        # Halving the image at once leaves a CPU a quarter of the arithmetic.
        return resnet(image_shape, classes, depth=args.depth, first_stride=2 if simulated else 1)

    full = BOTTLENECK if args.depth == 50 else DEFAULTS
    defaults = SHORT_SCHEDULE if simulated else full
    Classifier(args, network, defaults, encoded_size=32 if simulated else 224).main()


def _depth(text: str) -> int:
    depth = flags.int_in_range(DEPTHS[0], DEPTHS[-1])(text)
    if depth not in DEPTHS:
        below = max(each for each in DEPTHS if each < depth)
        raise argparse.ArgumentTypeError(
            f"this ResNet has 6n + 2 layers, so not {depth}: try {below} or {below + 6}"
        )
    return depth


if __name__ == "__main__":
    main()
