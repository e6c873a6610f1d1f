"""Decides when a host writes its heartbeat: immediately after a change, and otherwise seldom."""

from dataclasses import replace

from tpuctl.protocol.hosts import HEARTBEAT_SECONDS, HostRecord

_WRITE_SECONDS = 1.1
"""Google allows one write a second to an object."""
_PROGRESS_SECONDS = 3.0


def heartbeat_is_due(last: HostRecord | None, new: HostRecord, *, saving: bool) -> bool:
    """While the host is `saving` before a deletion, someone is watching its upload progress."""
    if last is None:
        return True
    # Continued activity or uploading, or another kind of activity, does not count as a change.
    use = new.use if last.use and new.use else last.use
    same = replace(last, at=new.at, used_at=new.used_at, use=use, uploads=new.uploads)
    if same != new:
        return new.at >= last.at + _WRITE_SECONDS
    return new.at >= last.at + (_PROGRESS_SECONDS if saving else HEARTBEAT_SECONDS)
