"""A cluster's bucket: its name, its creation, and the hosts' access to it."""

import hashlib
import re

from tpuctl.cloud.project import Cloud
from tpuctl.cloud.values import BucketInfo
from tpuctl.errors import BadInput, Conflict
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.store import Location
from tpuctl.resources import labels

NAME_PREFIX = "tpuctl-"
HOST_ROLE = "roles/storage.objectAdmin"
METADATA_ROLE = "roles/storage.legacyBucketReader"
"""Orbax reads the bucket's own metadata, which no role on objects allows."""
READER_ROLE = "roles/storage.objectViewer"


def own_location(project: str, name: str, region: str) -> Location:
    # Bucket names are global, so the project is hashed in. They may not resemble "google".
    digest = hashlib.sha256(f"{project}/{name}/{region}".encode()).hexdigest()[:6]
    return Location(f"{NAME_PREFIX}{re.sub('g[o0]{2}(?=g)', '', name)}-{region}-{digest}")


def users_location(given: str, name: str) -> Location:
    """Where a cluster keeps its things in the bucket that `--bucket` names."""
    bucket, _, folder = given.strip().removeprefix("gs://").partition("/")
    if not re.fullmatch(r"[a-z0-9][-a-z0-9_.]{1,220}[a-z0-9]", bucket):
        raise BadInput(
            f"{given!r} is not a bucket.",
            cause="A bucket's name has lower-case letters, digits, dashes, underscores and dots.",
            remedy="Write it as my-bucket, gs://my-bucket or gs://my-bucket/folder.",
        )
    folders = [part for part in folder.split("/") if part not in ("", ".")]
    if ".." in folders or not folder.isprintable():
        raise BadInput(
            f"{given!r} is not a folder in a bucket.",
            cause="A bucket has no `..`, and its names have no control characters.",
            remedy="Write it as gs://my-bucket/folder.",
        )
    return Location(bucket, "/".join([*folders, "tpuctl", name, ""]))


def is_own(location: Location) -> bool:
    return not location.prefix


def find(cloud: Cloud, location: Location, name: str) -> BucketInfo | None:
    """The bucket, if it is in this project and tpuctl made it for this cluster."""
    listed = (info for info in cloud.storage.list(location.bucket) if info.name == location.bucket)
    return next((info for info in listed if info.labels.get(labels.CLUSTER) == name), None)


def create(cloud: Cloud, location: Location, record: ClusterRecord) -> None:
    """Make the bucket, or accept one that an earlier try or a rival `up` made."""
    marks = record.settings.labels | labels.of_bucket(record.name, record.owner)
    try:
        cloud.storage.create(location.bucket, record.region, marks)
    except Conflict as error:
        if find(cloud, location, record.name) is None:
            raise Conflict(
                f"Could not create bucket {location.bucket}.",
                cause="A bucket of that name exists, and tpuctl did not make it in this project.",
                remedy="Pick another --name, or use a bucket of your own with --bucket.",
            ) from error


def grant(cloud: Cloud, location: Location, service_account: str, *roles: str) -> None:
    """With no `roles`, those that a cluster's hosts need."""
    member = f"serviceAccount:{service_account}"
    cloud.storage.grant(location.bucket, member, *roles or (HOST_ROLE, METADATA_ROLE))
