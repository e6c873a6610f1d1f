"""Every TPU size, with its shape and runtime. The zones are hints: the API is the authority."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tpuctl.errors import BadInput
from tpuctl.protocol.formatting import region_of as region_of


@dataclass(frozen=True)
class Size:
    name: str
    """As Google's API spells it."""
    generation: str
    chips: int
    hosts: int
    runtime: str
    """The default runtime version; for TPU7x, the image family."""
    api: str
    """"tpu" or "compute": the API that makes it."""
    zones: tuple[str, ...]


@dataclass(frozen=True)
class _Generation:
    name: str
    prefix: str
    numbers: tuple[int, ...]
    counts_cores: bool
    runtime: str
    zones: str
    pod_zones: str = ""
    """Where the multi-host sizes are, if that differs."""
    api: str = "tpu"

    def sizes(self) -> Iterator[Size]:
        for number in self.numbers:
            chips = number // 2 if self.counts_cores else number
            hosts = 1 if number <= 8 else chips // 4
            zones = tuple(((hosts > 1 and self.pod_zones) or self.zones).split())
            name = f"{self.prefix}-{number}"
            yield Size(name, self.name, chips, hosts, self.runtime, self.api, zones)


def _cubes(largest: int) -> tuple[int, ...]:
    return (8, 16, 32, 64, *range(128, largest + 1, 128))


_FLAT = (1, 4, 8, 16, 32, 64, 128, 256)
_BASE = "tpu-ubuntu2204-base"
_GENERATIONS = (
    _Generation(
        "v2", "v2", (8, 32, 128, 256, 512), True, _BASE,
        "us-central1-b us-central1-c europe-west4-a asia-east1-c",
        pod_zones="us-central1-a europe-west4-a",
    ),
    _Generation(
        "v3", "v3", (8, 32, 64, 128, 256, 512, 1024, 2048), True, _BASE,
        "us-central1-a us-central1-b europe-west4-a",
        pod_zones="europe-west4-a",
    ),
    _Generation("v4", "v4", _cubes(8192), True, _BASE, "us-central2-b"),
    _Generation(
        "v5e", "v5litepod", _FLAT, False, "v2-alpha-tpuv5-lite",
        "us-central1-a us-south1-a us-west1-c us-west4-a europe-west4-b",
    ),
    _Generation(
        "v5p", "v5p", _cubes(12288), True, "v2-alpha-tpuv5",
        "us-central1-a us-east5-a europe-west4-b",
    ),
    _Generation(
        "v6e", "v6e", _FLAT, False, "v2-alpha-tpuv6e",
        "us-central1-b us-east1-d us-east5-a us-east5-b us-south1-ai1b europe-west4-a "
        "asia-northeast1-b southamerica-west1-a",
    ),
    _Generation(
        "tpu7x", "tpu7x", _cubes(18432), True, "ubuntu-accel-2404-amd64-tpu-tpu7x",
        "us-central1-c us-central1-ai1a",
        api="compute",
    ),
)  # fmt: skip

SIZES = tuple(size for generation in _GENERATIONS for size in generation.sizes())

REGION = r"[a-z]+-[a-z]+\d+"

FLEX_START_ZONES = {
    "v5e": ("us-west4-a",),
    "v5p": ("us-east5-a",),
    "v6e": ("us-east5-a", "us-south1-ai1b", "asia-northeast1-b"),
    "tpu7x": ("us-central1-c",),
}

TPU_HOSTS = {"ct5p": "v5p", "ct6e": "v6e", "tpu7x": "tpu7x"}
"""The generation of each of Compute Engine's TPU machine families."""

# Real zones that older guides and grants name, and that Google's TPU pages have dropped.
FORMER_ZONES = ("us-central1-f",)

_SPELLINGS = {
    **{generation.name: generation.name for generation in _GENERATIONS},
    **{"v5litepod": "v5e", "v5lite": "v5e", "7x": "tpu7x", "v7x": "tpu7x", "v7": "tpu7x"},
    **{"trillium": "v6e", "ironwood": "tpu7x"},
}


def generation_named(text: str) -> str | None:
    word = text.strip().lower()
    return _SPELLINGS.get(word) or _SPELLINGS.get(re.sub(r"^tpu[-_ ]?", "", word))


def size_named(text: str) -> Size:
    """Understands v5e-8, v5litepod-8, TPU-V2-8 and the like."""
    match = re.fullmatch(r"(.*?)(?:[-_ :]*(\d{1,9}))?", text.strip().lower(), re.DOTALL)
    word, digits = (match[1], match[2]) if match and not generation_named(text) else (text, None)
    generation, number = generation_named(word), int(digits or 8)
    generations = [generation] if generation else _similar_generations(word)
    nearest = sorted(
        (size for size in SIZES if size.generation in generations),
        key=lambda size: (abs(_number(size) - number), generations.index(size.generation)),
    )
    if generation and digits and _number(nearest[0]) == number:
        return nearest[0]
    names = ", ".join(size.name for size in nearest[:3])
    raise BadInput(
        f"There is no TPU size {text!r}.",
        cause=f"The nearest are {names}." if names else "A size looks like v2-8 or v6e-16.",
        remedy="`tpuctl sizes` lists them all.",
    )


def _similar_generations(word: str) -> list[str]:
    close = difflib.get_close_matches(re.sub(r"^tpu[-_ ]", "", word), _SPELLINGS, n=3, cutoff=0.5)
    return list(dict.fromkeys(_SPELLINGS[spelling] for spelling in close))


def _number(size: Size) -> int:
    return int(size.name.rpartition("-")[2])


def zone_named(text: str) -> str:
    zone = text.lower()
    if not re.fullmatch(REGION + r"-[a-z][a-z0-9]*", zone):
        is_region = re.fullmatch(REGION, zone)
        raise BadInput(
            f"{zone!r} is not a zone.",
            cause="It is a region." if is_region else "A zone looks like us-central1-a.",
            remedy=f"Use --region {zone}." if is_region else "`tpuctl sizes` lists zones.",
        )
    return zone
