"""Tells the files that people make in the jobs' home from those that jobs make.

Both act as one user. The startup script gives that user's logins a primary group that jobs are not
in, and the kernel puts the group of the process on each new file.
"""

import functools
import grp
import os

GROUP = "tpuctl-login"


@functools.cache
def group_id() -> int | None:
    """None on a simulated host, where every file belongs to whoever runs the simulator."""
    try:
        group = grp.getgrnam(GROUP).gr_gid
    except KeyError:
        return None
    # The simulator may itself run in such a login.
    return None if group == os.getegid() else group


def made_by_login(status: os.stat_result) -> bool:
    return status.st_gid == group_id()
