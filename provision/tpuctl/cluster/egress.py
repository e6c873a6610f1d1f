"""Refuses buckets in another region, where every byte that the hosts read would be charged."""

import contextlib
from collections.abc import Iterable

from tpuctl.cloud.values import BucketInfo
from tpuctl.errors import BadInput, PermissionDenied
from tpuctl.protocol.runs import Mount
from tpuctl.session import Session


def check(bucket: BucketInfo, region: str) -> None:
    if region not in bucket.regions:
        raise BadInput(
            f"Bucket {bucket.name} is in {bucket.location}, and the TPU in {region}.",
            cause="Google charges for every byte that crosses regions, each time a host reads it.",
            remedy=f"Use a bucket in {region}, or accept the charges with --allow-egress.",
        )


def require_mounted(session: Session, mounts: Iterable[Mount], ours: str) -> None:
    """Otherwise the user would pay for a slice to learn of a typo. `ours` may not exist yet."""
    for mount in mounts:
        name = mount.url.removeprefix("gs://").partition("/")[0]
        with contextlib.suppress(PermissionDenied):
            if name != ours and session.cloud.storage.get(name) is None:
                raise BadInput(
                    f"Cannot mount {mount.url}.",
                    cause=f"There is no bucket named {name}.",
                    remedy="Correct the job file's `mounts`, or make the bucket.",
                )


def check_names(session: Session, names: Iterable[str], region: str) -> list[str]:
    """Return a warning for each bucket whose place cannot be learned."""
    warnings = []
    for name in sorted(set(names)):
        try:
            bucket, why = session.cloud.storage.get(name), "there is no such bucket"
        except PermissionDenied:
            # Public data sets let anyone read their objects, but not where they are.
            bucket, why = None, "you may not read its location"
        if bucket:
            check(bucket, region)
        else:
            warnings.append(f"Cannot tell whether gs://{name} is in {region}: {why}.")
    return warnings
