"""Failed tries to get a part: how they are recorded, and where to try next."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tpuctl import errors
from tpuctl.protocol.cluster import ClusterRecord, Intent, Refusal, Wish
from tpuctl.protocol.hosts import HostRecord
from tpuctl.protocol.words import duration, workers


def add(
    record: ClusterRecord, intent: Intent, error: errors.TpuctlError, now: float
) -> ClusterRecord:
    kind = type(error).__name__
    refusal = Refusal(intent.part, intent.zone, kind, error.cause, error.remedy, now)
    return replace(record, refusals=(*record.refusals, refusal))


def next_zone(record: ClusterRecord, wish: Wish) -> str | None:
    """The best zone that is still worth a try."""
    kinds: dict[str, list[type[errors.TpuctlError]]] = defaultdict(list)
    for refusal in _of(record, wish):
        kind = _kind(refusal)
        if not issubclass(kind, errors.Placement) or kind is errors.RegionQuotaExceeded:
            return None
        kinds[refusal.zone].append(kind)
    # A failure with no stated cause earns its zone one more try.
    return next((z for z in wish.zones if kinds[z] in ([], [errors.CreationFailed])), None)


def as_error(record: ClusterRecord, wish: Wish) -> errors.TpuctlError:
    refusals = _of(record, wish)
    causes = {refusal.zone: refusal.cause for refusal in refusals}
    # A stock-out says more of what to do next than a zone that lacks the size.
    telling = [refusal for refusal in refusals if not issubclass(_kind(refusal), errors.NotOffered)]
    last = (telling or refusals)[-1]
    what = f"a {wish.machine}" if wish.part == "tpu" else "the controller VM"
    listed = "\n".join(f"{zone}: {cause}" for zone, cause in causes.items())
    return _kind(last)(
        f"Could not get {what} in {' or '.join(causes)}.",
        cause=listed if len(causes) > 1 else last.cause,
        remedy=last.remedy,
    )


def lost(cause: str) -> errors.TpuctlError:
    remedy = "Try again later, or allow other zones with more --zone flags or --region."
    return errors.CreationFailed("", cause=cause, remedy=remedy)


def unanswered() -> errors.TpuctlError:
    remedy = "Check the network and https://status.cloud.google.com, and try again."
    return errors.Unavailable(
        "", cause="For two minutes Google did not accept or refuse the request.", remedy=remedy
    )


def boot_failed(
    wish: Wish, hosts: Sequence[HostRecord], complaints: Mapping[int, str]
) -> errors.TpuctlError:
    failed = any(host.state == "failed" for host in hosts)
    when = "" if failed else f" within {duration(wish.boot_timeout)}"
    if complaints:
        remedy = (
            "The hosts' service account needs roles/storage.objectAdmin on the bucket. "
            "A new grant can take minutes to work: allow for it with a longer --boot-timeout."
        )
    elif hosts and wish.part == "vm":
        remedy = "Check that the VM can reach PyPI and Debian's mirrors, or use --tpu-only."
    else:
        remedy = "Try again. If machines here are slow to boot, give a longer --boot-timeout."
    cause = f"Not every agent reported in{when}: {missing_hosts(wish, hosts, complaints)}."
    return errors.BootFailed("", cause=cause, remedy=remedy)


def missing_hosts(wish: Wish, hosts: Sequence[HostRecord], complaints: Mapping[int, str]) -> str:
    """Which agents are not ready, and why."""
    heard = {host.worker: host for host in hosts}
    by_reason: dict[str, list[int]] = defaultdict(list)
    for worker in range(wish.hosts):
        host = heard.get(worker)
        if host is None:
            silence = "no word, so it has not booted or its startup script failed"
            by_reason[complaints.get(worker, silence)].append(worker)
        elif host.state != "ready":
            by_reason[host.problem or "still installing"].append(worker)
    if wish.part == "vm":
        return "; ".join(f"the controller ({reason})" for reason in by_reason)
    return "; ".join(f"{workers(which)} ({reason})" for reason, which in by_reason.items())


def _of(record: ClusterRecord, wish: Wish) -> list[Refusal]:
    return [refusal for refusal in record.refusals if refusal.part == wish.part]


def _kind(refusal: Refusal) -> type[errors.TpuctlError]:
    kind: type[errors.TpuctlError] = getattr(errors, refusal.error, errors.TpuctlError)
    return kind
