"""The options that fit a cluster's machines to a project: network, account, labels and the like."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tpuctl.cluster.given import Given
from tpuctl.errors import BadInput
from tpuctl.protocol.cluster import Fittings

_MOST_LABELS = 61
"""Google's 64, less our own."""
_METADATA_BYTES = 256 * 1024
_TAKEN_METADATA = {
    "startup-script": "Put the commands in a job's `setup`.",
    "startup-script-url": "Put the commands in a job's `setup`.",
    "enable-guest-attributes": "Leave it out: tpuctl turns it on.",
}


@dataclass(frozen=True)
class MachineOptions:
    network: str | None = None
    subnetwork: str | None = None
    service_account: str | None = None
    controller_type: str | None = None
    fittings: Fittings = field(default_factory=Fittings)
    """But for the network, which has to be looked up."""

    @classmethod
    def parse(cls, given: Given) -> "MachineOptions":
        fittings = Fittings(
            internal_ips=given.flag("internal_ips"),
            pip_index_url=_index(given.text("pip_index_url") or ""),
            secure_boot=given.flag("shielded_secure_boot"),
            labels=_labels(given.pairs("labels")),
            tags=_tags(given.words("tags")),
            metadata=_metadata(given.pairs("metadata")),
        )
        network, subnetwork = given.text("network"), given.text("subnetwork")
        account, controller = given.text("service_account"), given.text("machine_type")
        if controller and not re.fullmatch(r"[a-z][-a-z0-9]*", controller):
            raise BadInput(
                f"--machine-type cannot be {controller!r}.",
                cause="It takes the name of the controller VM's type.",
                remedy="Write it like e2-medium.",
            )
        return cls(network, subnetwork, account, controller, fittings)

    @property
    def region(self) -> str | None:
        """The one that the subnetwork's path ties the cluster to."""
        match = re.search(r"regions/([^/]+)/subnetworks/", self.subnetwork or "")
        return match[1] if match else None


def _index(url: str) -> str:
    if not url:
        return ""
    if not re.fullmatch(r"https?://[\w.@:%-]+(/[!-~]*)?", url):
        raise BadInput(
            "--pip-index-url is not the address of a package index.",
            cause="It takes an http or https URL.",
            remedy="Write it like https://REGION-python.pkg.dev/PROJECT/REPOSITORY/simple/.",
        )
    if "@" in urlsplit(url).netloc:
        raise BadInput(
            "--pip-index-url cannot hold a name and password.",
            cause="It goes into the machines' metadata, which anyone in the project can read.",
            remedy="Use an index that needs none, or Artifact Registry, which the hosts' own "
            "account logs in to.",
        )
    return url


def _labels(labels: dict[str, str]) -> dict[str, str]:
    def fits(text: str) -> bool:
        return bool(re.fullmatch(r"[\w-]{0,63}", text)) and text == text.lower()

    for key, value in labels.items():
        if key.startswith("tpuctl-"):
            raise BadInput(
                f"The label {key} cannot be set.",
                cause="tpuctl knows its own machines by the labels that start with tpuctl-.",
                remedy="Pick another key.",
            )
        if not (key[:1].isalpha() and fits(key) and fits(value)) or len(labels) > _MOST_LABELS:
            raise BadInput(
                f"{key}={value} cannot be a label.",
                cause="A key or value has up to 63 lower-case letters, digits, - and _; a key "
                f"starts with a letter; and there is room for {_MOST_LABELS} labels.",
                remedy="Write them like --labels team=vision,paper=icml-27.",
            )
    return labels


def _tags(tags: tuple[str, ...]) -> tuple[str, ...]:
    for tag in tags:
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", tag):
            raise BadInput(
                f"{tag!r} cannot be a network tag.",
                cause="A tag has up to 63 lower-case letters, digits and dashes.",
                remedy="Write them like --tags allow-ssh,ml.",
            )
    return tuple(sorted(tags))


def _metadata(metadata: dict[str, str]) -> dict[str, str]:
    for key in metadata:
        if key.startswith("tpuctl-") or key in _TAKEN_METADATA:
            raise BadInput(
                f"The metadata key {key} cannot be set.",
                cause="tpuctl starts its agent with it.",
                remedy=_TAKEN_METADATA.get(key, "Pick another key."),
            )
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", key):
            raise BadInput(
                f"{key!r} cannot be a metadata key.",
                cause="A key has up to 128 letters, digits, - and _.",
                remedy="Write it like --metadata enable-oslogin=TRUE.",
            )
    if sum(len(f"{key}{value}".encode()) for key, value in metadata.items()) > _METADATA_BYTES:
        raise BadInput(
            "--metadata is too large.",
            cause="Google allows 512 KiB, and tpuctl keeps half of that for its agent.",
            remedy="Ship large files with the job.",
        )
    return metadata
