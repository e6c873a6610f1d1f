"""When a host writes its heartbeat: at once with news, and otherwise seldom."""

from dataclasses import replace

from tpuctl.protocol.hosts import HEARTBEAT_SECONDS, HostRecord

_WRITE_SECONDS = 1.1
"""Google allows one write a second to an object."""
_PROGRESS_SECONDS = 3.0


def is_due(said: HostRecord | None, news: HostRecord, *, saving: bool) -> bool:
    """While it is `saving` for a deletion, somebody follows its uploads."""
    if said is None:
        return True
    # That activity or an upload goes on, or that activity takes another form, is no news.
    use = news.use if said.use and news.use else said.use
    same = replace(said, at=news.at, used_at=news.used_at, use=use, uploads=news.uploads)
    if same != news:
        return news.at >= said.at + _WRITE_SECONDS
    return news.at >= said.at + (_PROGRESS_SECONDS if saving else HEARTBEAT_SECONDS)
