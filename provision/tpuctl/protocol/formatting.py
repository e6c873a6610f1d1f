"""Formats durations, money and worker lists for messages, including those that hosts write."""

from collections.abc import Sequence

SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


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


def region_of(place: str) -> str:
    """The region of a zone. A region is returned unchanged."""
    return "-".join(place.split("-")[:2])
