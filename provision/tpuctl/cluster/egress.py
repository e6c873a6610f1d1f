"""Refuses buckets in another region, where every byte that the hosts read would be charged."""

from collections.abc import Iterable, Sequence

from tpuctl.cloud.models import BucketInfo
from tpuctl.errors import BadInput, PermissionDenied
from tpuctl.session import Session


def check(bucket: BucketInfo, region: str) -> None:
    if region not in bucket.regions:
        raise refusal([(bucket, "")], region)


def refusal(far: Sequence[tuple[BucketInfo, str]], region: str) -> BadInput:
    """Each bucket comes with the place where the job names it, if a job does."""
    where = ", ".join(f"{bucket.name} is in {bucket.location}" for bucket, _ in far)
    named = "".join(f"{bucket.name} is named in {place}. " for bucket, place in far if place)
    shared = set.intersection(*(set(bucket.regions) for bucket, _ in far))
    move = f" or a TPU in {min(shared)}" if shared else ""
    return BadInput(
        f"Bucket {where}, but the TPU is in {region}.",
        cause=f"{named}Google charges for every byte that crosses regions, each time a host "
        "reads it.",
        remedy=f"Use a bucket in {region}{move}, or accept the charges with --allow-egress.",
    )


def check_names(session: Session, names: Iterable[str], region: str) -> list[str]:
    """Return a warning for each bucket whose location cannot be read."""
    warnings = []
    for name in sorted(set(names)):
        try:
            bucket, why = session.cloud.storage.get(name), "the bucket does not exist"
        except PermissionDenied:
            # Public data sets let anyone read their objects, but not where they are.
            bucket, why = None, "you do not have permission to read its location"
        if bucket:
            check(bucket, region)
        else:
            warnings.append(f"Cannot tell whether gs://{name} is in {region}: {why}.")
    return warnings
