"""Secrets that go through the bucket, where Secret Manager cannot be used.

Each is an object of its own, so that it can be deleted when its run ends while the request stays.
"""

from collections.abc import Mapping

from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store


def in_bucket(secrets: Mapping[str, str]) -> dict[str, str]:
    """Those of a request's secrets that are in the bucket, with their paths."""
    return {name: place for name, place in secrets.items() if place.startswith(paths.SECRETS)}


def discard(store: Store, secrets: Mapping[str, str]) -> None:
    for path in in_bucket(secrets).values():
        store.delete(path)


def read(store: Store, secrets: Mapping[str, str]) -> dict[str, str]:
    """Raises FileNotFoundError for one that is gone."""
    values = {}
    for name, path in in_bucket(secrets).items():
        if (stored := store.read(path)) is None:
            raise FileNotFoundError(
                f"the value of {name} is no longer in the bucket. Run the job again"
            )
        values[name] = stored.data.decode(errors="surrogateescape")
    return values
