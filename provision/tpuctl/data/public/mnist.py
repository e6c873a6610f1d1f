"""MNIST: where the full set is published, and the sample that we ship."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tpuctl.data.public import download
from tpuctl.data.public.download import Published

SAMPLE = Path(__file__).parent / "samples" / "mnist"


@dataclass(frozen=True)
class Source:
    mirrors: tuple[str, ...]
    files: tuple[Published, ...]

    def fetch(self, into: Path, on_progress: Callable[[str], None]) -> None:
        for file in self.files:
            download.fetch(file, self.mirrors, into=into, on_progress=on_progress)


FULL = Source(
    mirrors=(
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        "https://ossci-datasets.s3.amazonaws.com/mnist",
    ),
    # As recorded by TensorFlow Datasets and, independently, by several other projects.
    files=(
        Published(
            "train-images-idx3-ubyte.gz",
            9_912_422,
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        ),
        Published(
            "train-labels-idx1-ubyte.gz",
            28_881,
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        ),
        Published(
            "t10k-images-idx3-ubyte.gz",
            1_648_877,
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        ),
        Published(
            "t10k-labels-idx1-ubyte.gz",
            4_542,
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
)
