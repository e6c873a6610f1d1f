"""Train an EfficientNet across the whole slice, and label any unlabelled images for Kaggle."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

# On a host trainlib is beside this file. In a checkout it is one folder up.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from trainlib import flags, launch
from trainlib.host import is_rehearsal
from trainlib.job import Classifier
from trainlib.schedule import Recipe

FULL = Recipe(
    epochs=20, batch_size=64, learning_rate=2e-3, largest_batch=1024, weight_decay=0.01, hold=0.2
)
# Pretrained features would not survive the rate that random ones need.
FINE_TUNING = replace(FULL, learning_rate=4e-4)
REHEARSAL = replace(FULL, epochs=2, largest_batch=64)

# The side of the images that each variant was designed for.
SIZES = {"b0": 224, "b1": 240, "b2": 260, "b3": 300}


def main() -> None:
    parser = flags.image_parser("efficientnet", __doc__)
    parser.add_argument(
        "--variant", type=str.lower, choices=SIZES, default="b0", help="the size (default: b0)"
    )
    parser.add_argument(
        "--weights",
        choices=("random", "imagenet"),
        default="random",
        help="to start from; each host downloads ImageNet's through Keras (default: random)",
    )
    chosen = parser.parse_args()
    rehearsal, pretrained = is_rehearsal(os.environ), chosen.weights == "imagenet"
    if rehearsal and pretrained:
        parser.error("a simulation downloads nothing, so leave out --weights imagenet")

    # Imported late: Keras must load after trainlib has set it up, and --help need not wait.
    def network(image_shape: tuple[int, ...], classes: int) -> Any:
        from efficient import efficientnet

        return efficientnet(image_shape, classes, variant=chosen.variant, pretrained=pretrained)

    def adapt(model: Any) -> None:
        from depthwise import quicken_on_cpu

        quicken_on_cpu(model)

    full = FINE_TUNING if pretrained else FULL
    launch.main(
        Classifier(
            network,
            REHEARSAL if rehearsal else full,
            flags.Options.from_flags(chosen),
            flags.ImageOptions.from_flags(chosen),
            encoded_size=32 if rehearsal else SIZES[chosen.variant],
            adapt=adapt,
        )
    )


if __name__ == "__main__":
    main()
