"""Finds out whose runs are whose, on a cluster that several people use."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from tpuctl.cluster.lookup import ClusterRef
from tpuctl.parallel import map_in_batches
from tpuctl.protocol.bucket.codec import BadRecord
from tpuctl.protocol.bucket.store import Entry
from tpuctl.protocol.formatting import numbered
from tpuctl.protocol.runs.store import RunStore
from tpuctl.session import Session


def newest_first(
    session: Session, ref: ClusterRef, numbers: Collection[int] | None = None
) -> Iterator[tuple[int, str]]:
    """The number and submitter of those runs, or of all."""
    runs = RunStore(session.store(ref.location))

    def submitter(entry: Entry) -> str:
        try:
            return runs.summary(entry).submitted_by or ref.owner_account
        except BadRecord:
            return "an unknown person"

    listed = runs.listed(min(numbers)) if numbers else runs.listed() if numbers is None else {}
    wanted = sorted(listed.keys() & (listed if numbers is None else numbers), reverse=True)
    return map_in_batches(lambda run: (run, submitter(listed[run])), wanted)


def of_others(session: Session, ref: ClusterRef, numbers: Collection[int]) -> list[int]:
    return sorted(run for run, who in newest_first(session, ref, numbers) if not session.is_me(who))


def would_end(session: Session, ref: ClusterRef, numbers: Collection[int], fate: str) -> list[str]:
    """A sentence for each person with one of these unfinished runs. Other people's come first."""
    by_person = defaultdict[str, list[int]](list)
    for run, who in newest_first(session, ref, numbers):
        by_person["" if session.is_me(who) else f" by {who}"].insert(0, run)
    return [
        f"{numbered('run', runs).capitalize()}{who} {'have' if runs[1:] else 'has'} not finished, "
        f"and {fate}."
        for who, runs in sorted(by_person.items(), key=lambda item: (not item[0], item[1]))
    ]
