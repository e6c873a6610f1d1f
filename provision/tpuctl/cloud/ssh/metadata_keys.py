"""The `ssh-keys` metadata value: one line, USER:KEY, for each key that may log in."""

from collections.abc import Iterable, Mapping

USER = "tpuctl"
"""Jobs run as this user, so whoever logs in as it sees their files."""

_METADATA_KEY = "ssh-keys"


def with_keys(metadata: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    """Every other entry and line stays. A key that is there already changes nothing."""
    lines = metadata.get(_METADATA_KEY, "").splitlines()
    present = {tuple(line.split()[:2]) for line in lines}
    wanted = (f"{USER}:{key}" for key in keys)
    new = [line for line in wanted if tuple(line.split()[:2]) not in present]
    return {**metadata, _METADATA_KEY: "\n".join([*lines, *new])} if new else dict(metadata)
