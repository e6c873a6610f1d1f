"""Formats durations, money and worker lists for messages, including those that hosts write."""

from collections.abc import Collection, Iterable, Sequence

from tpuctl.protocol.cluster import ClusterRecord, ResourceRecord
from tpuctl.protocol.machine_spec import slice_index

SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_MAX_RANGES = 12


def duration(seconds: float) -> str:
    """In its two largest units, such as "1h 5m"."""
    left, terms = max(0, round(seconds)), list[str]()
    for unit, length in SECONDS.items():
        count, left = divmod(left, length)
        if count or terms:
            terms.append(f"{count}{unit}" if count else "")
    return " ".join(terms[:2]).strip() or "0s"


def dollars(amount: float) -> str:
    return "under $0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def workers(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - 8} more" if len(numbers) > 8 else ""
    return f"worker{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers[:8]))}{more}"


def hosts_in_words(record: ClusterRecord, resource: ResourceRecord, numbers: Sequence[int]) -> str:
    """Some hosts of a machine, with their slice's number if the cluster has several."""
    if resource.role != "tpu":
        return "the controller"
    index = slice_index(resource.slice_id)
    return workers(numbers) + (f" of slice {index}" if index or record.tpu_specs[1:] else "")


def ranges(numbers: Iterable[int]) -> list[str]:
    """Ascending numbers in short, as in ["0", "2-5"]."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return [str(first) if first == last else f"{first}-{last}" for first, last in spans]


def numbered(noun: str, numbers: Collection[int]) -> str:
    """As in "run 2" or "slices 0, 2-5"."""
    spans = ranges(sorted(numbers))
    if len(spans) > _MAX_RANGES:
        return f"{len(numbers):,} {noun}s from {min(numbers)} to {max(numbers)}"
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(spans)}"


def region_of(place: str) -> str:
    """The region of a zone. A region is returned unchanged."""
    return "-".join(place.split("-")[:2])
