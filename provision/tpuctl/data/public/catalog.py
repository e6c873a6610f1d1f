"""Where the named data sets are published, and what their classes are called."""

from dataclasses import dataclass
from pathlib import Path

from tpuctl.data.public import mnist
from tpuctl.data.public.download import Published
from tpuctl.data.public.mnist import Source

_SAMPLES = Path(__file__).parent / "samples"


@dataclass(frozen=True)
class Entry:
    full: Source
    sample: Path | None = None
    classes: tuple[str, ...] = ()
    installed: Path | None = None
    """Where a system package keeps the same files, which saves the download."""


_FASHION_MNIST = Entry(
    Source(
        mirrors=(
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets",
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        ),
        files=(
            Published(
                "train-images-idx3-ubyte.gz",
                26_421_880,
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            ),
            Published(
                "train-labels-idx1-ubyte.gz",
                29_515,
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            ),
            Published(
                "t10k-images-idx3-ubyte.gz",
                4_422_102,
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            ),
            Published(
                "t10k-labels-idx1-ubyte.gz",
                5_148,
                "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
            ),
        ),
    ),
    sample=_SAMPLES / "fashion-mnist",
    classes=(
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    ),
    # Debian compressed its copies anew, so the checksums above do not apply to them.
    installed=Path("/usr/share/datasets/fashion-mnist"),
)

_CIFAR_10 = Entry(
    Source(
        mirrors=("https://www.cs.toronto.edu/~kriz",),
        files=(
            Published(
                "cifar-10-binary.tar.gz",
                170_052_171,
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            ),
        ),
    )
)

# Andrej Karpathy's "tiny Shakespeare", at a fixed commit.
_SHAKESPEARE = Entry(
    Source(
        mirrors=(
            "https://raw.githubusercontent.com/karpathy/char-rnn/"
            "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare",
        ),
        files=(
            Published(
                "input.txt",
                1_115_394,
                "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
            ),
        ),
    ),
    sample=_SAMPLES / "shakespeare" / "hamlet.txt",
)

ENTRIES = {
    "mnist": Entry(mnist.FULL, sample=mnist.SAMPLE),
    "fashion-mnist": _FASHION_MNIST,
    "cifar10": _CIFAR_10,
    "shakespeare": _SHAKESPEARE,
}
