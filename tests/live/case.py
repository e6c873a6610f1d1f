"""A case checks one assumption. It returns what it saw, or fails an `assert` that says so."""

from collections.abc import Callable
from dataclasses import dataclass


class NotRun(Exception):
    """This project, or this moment, gave no chance to check it."""


class Noted(str):
    """What a case returns when it saw something that only a person can judge."""


@dataclass(frozen=True)
class Case:
    name: str
    claim: str
    on: str | None
    """The name of the cluster that it needs, if any."""
    check: Callable
    if_wrong: str
    """What users would see. The report and docs/reference/assumptions.md both show it."""
    option: str | None = None
    """What `--with` must name for it, besides its cluster's own option."""
    simulated: bool = True
    """False for what only real hardware, or a real image, has."""


def case(cases, name, claim, *, on=None, **more):
    """Adds the function to `cases`, once for each cluster in `on`. They run in that order."""

    def add(check):
        clusters = on if isinstance(on, tuple) else (on,)
        for cluster in clusters:
            own = f"{name}/{cluster}" if len(clusters) > 1 else name
            cases.append(Case(own, claim, cluster, check, **more))
        return check

    return add


def by_hand(cases, name, claim, how, *, if_wrong):
    """For what no program can bring about, or see."""

    def check(_):
        raise NotRun(f"by hand only: {how}")

    case(cases, name, claim, if_wrong=if_wrong)(check)
