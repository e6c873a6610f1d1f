"""Train an EfficientNet on every host of the slice, and predict any unlabeled images."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

# On a host trainlib is beside this file. In a checkout it is one folder up.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from trainlib import flags
from trainlib.classifier.config import Classifier
from trainlib.host import is_simulated
from trainlib.training.schedule import Hyperparameters

DEFAULTS = Hyperparameters(
    epochs=20, batch_size=64, learning_rate=2e-3, max_batch_size=1024, weight_decay=0.01, hold=0.2
)
# Pretrained features would not survive the rate that random ones need.
FINE_TUNING = replace(DEFAULTS, learning_rate=4e-4)
SHORT_SCHEDULE = replace(DEFAULTS, epochs=2, max_batch_size=64)

# The side of the images that each variant was designed for.
SIZES = {"b0": 224, "b1": 240, "b2": 260, "b3": 300}


def main() -> None:
    parser = flags.image_parser("efficientnet", __doc__)
    parser.add_argument(
        "--variant", type=str.lower, choices=SIZES, default="b0", help="model size (default: b0)"
    )
    parser.add_argument(
        "--weights",
        choices=("random", "imagenet"),
        default="random",
        help="initial weights; imagenet downloads Keras's pretrained weights on each host, and "
        "lowers the default learning rate to a fifth (default: random)",
    )
    args = parser.parse_args()
    simulated, pretrained = is_simulated(os.environ), args.weights == "imagenet"
    if simulated and pretrained:
        parser.error("a simulation downloads nothing, so leave out --weights imagenet")

    # Imported late: Keras must load after trainlib has set it up, and --help need not wait.
    def network(image_shape: tuple[int, ...], classes: int) -> Any:
        from efficientnet_model import efficientnet

        return efficientnet(image_shape, classes, variant=args.variant, pretrained=pretrained)

    def adapt(model: Any) -> None:
        from depthwise import use_matmul_on_cpu

        use_matmul_on_cpu(model)

    full = FINE_TUNING if pretrained else DEFAULTS
    defaults = SHORT_SCHEDULE if simulated else full
    size = 32 if simulated else SIZES[args.variant]
    Classifier(args, network, defaults, encoded_size=size, adapt=adapt).main()


if __name__ == "__main__":
    main()
