"""Refuses buckets in another region, where every byte that the hosts read would be charged."""

from collections.abc import Iterable

from tpuctl.cloud.values import BucketInfo
from tpuctl.cluster.session import Session
from tpuctl.errors import BadInput, PermissionDenied


def check(bucket: BucketInfo, region: str) -> None:
    if region not in bucket.regions:
        raise BadInput(
            f"Bucket {bucket.name} is in {bucket.location}, and the TPU in {region}.",
            cause="Google charges for every byte that crosses regions, each time a host reads it.",
            remedy=f"Use a bucket in {region}, or accept the charges with --allow-egress.",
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
