"""Statistics of features and labels, in memory that does not grow with the number of examples."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from tpuctl.data.tfrecord.example import Values

_LABELS = ("label", "image/class/label", "class", "target", "labels")
_MAX_CLASSES = 100_000


@dataclass(frozen=True)
class FeatureInfo:
    name: str
    type: str
    """bytes, float, int64 or empty. A feature of several types is listed once for each."""
    records: int
    length: tuple[int, int]
    """The fewest and the most values in one record."""
    range: tuple[float, float] | None
    """Of the finite numbers, or for bytes of their sizes."""
    not_finite: int


@dataclass
class _Feature:
    records: int = 0
    length: tuple[int, int] | None = None
    range: tuple[float, float] | None = None
    not_finite: int = 0

    def add(self, values: Values) -> None:
        numbers, count = values.items, len(values.items)
        if values.kind == "bytes":
            numbers = [len(item) for item in numbers]
        elif values.kind == "float":
            numbers = list(filter(math.isfinite, numbers))
            self.not_finite += count - len(numbers)
        self.records += 1
        lengths = (count, *(self.length or ()))
        self.length = (min(lengths), max(lengths))
        if numbers:
            numbers = [*numbers, *(self.range or ())]
            self.range = (min(numbers), max(numbers))


class Stats:
    def __init__(self) -> None:
        self._features: defaultdict[tuple[str, str], _Feature] = defaultdict(_Feature)
        self.labels: defaultdict[str, Counter[int | str]] = defaultdict(Counter)
        self.too_many_labels = False

    def add(self, split: str, example: Mapping[str, Values]) -> None:
        for name, values in example.items():
            self._features[name, values.kind].add(values)
        if not self.too_many_labels:
            self.labels[split].update(labels_of(example))
            if len(self.labels[split]) > _MAX_CLASSES:
                self.too_many_labels = True
                self.labels.clear()

    @property
    def features(self) -> tuple[FeatureInfo, ...]:
        return tuple(
            FeatureInfo(name, kind, f.records, f.length or (0, 0), f.range, f.not_finite)
            for (name, kind), f in sorted(self._features.items())
        )


def labels_of(example: Mapping[str, Values]) -> list[int | str]:
    """Several, for an example that is in several classes."""
    values = next((example[name] for name in _LABELS if name in example), Values())
    if values.kind == "bytes":
        return [item[:60].decode(errors="replace") for item in values.items]
    return values.items if values.kind == "int64" else []
