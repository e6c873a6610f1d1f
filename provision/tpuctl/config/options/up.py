"""The table of `up`'s options. docs/contributing/architecture.md shows how to add one.

Each key is a keyword of the Python API, a flag, a TPUCTL_* variable, a key of tpuctl.toml, and a
key under a job file's `resources`.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, TypedDict

from tpuctl.catalog.runtimes import framework_named
from tpuctl.config.names import NODE_NAME, cluster_name
from tpuctl.config.options import parsers
from tpuctl.config.options.option import (
    ADVANCED,
    CAPACITY,
    LIMITS,
    NETWORK,
    PLACEMENT,
    Option,
    table_of,
)
from tpuctl.config.options.value_types import (
    COUNT,
    DOLLARS_OR_OFF,
    DURATION,
    DURATION_OR_OFF,
    LIST,
    PAIRS,
    SWITCH,
    WORDS,
)
from tpuctl.protocol.machine_spec import MAX_SLICES

Texts = str | Sequence[str] | None
Pairs = Mapping[str, str] | Texts
Duration = str | float | None
"""Text with a unit, or a number of seconds."""

# One paragraph for each option: the formatter would give each argument a line.
# fmt: off


class DoctorArguments(TypedDict, total=False):
    """The options of `up` that `doctor` also takes. None leaves an option to the settings."""

    size: Annotated[str | None, Option(
        "The TPU type, such as v2-8, v5e-4 or v6e-16. `tpuctl sizes` lists them.",
        metavar="SIZE", example="v6e-8", aliases=("--accelerator-type", "--tpu-size", "--type"),
        file_aliases=("accelerators", "accelerator_type"), role="tpu",
    )]
    zone: Annotated[Texts, Option(
        "The zone for the TPU. Repeat it to try several in order.",
        type=WORDS, metavar="ZONE", example="us-east5-b", parse=parsers.zones, overrides="place",
    )]
    region: Annotated[str | None, Option(
        "Try every zone in this region.",
        group=PLACEMENT, type=WORDS, metavar="REGION", example="us-east5", parse=parsers.region,
        overrides="place",
    )]
    slices: Annotated[int | None, Option(
        f"Keep up to this many equal TPUs, at most {MAX_SLICES}, so that as many runs go at once. "
        "On a live cluster, it adds or removes slices. Default: 1.",
        type=COUNT, metavar="N", example="4", parse=parsers.slice_count, role="tpu",
    )]
    api: Annotated[str | None, Option(
        "The API that creates the TPU: tpu (the default), or compute for v5p and v6e. TPU7x "
        "always uses compute.",
        group=ADVANCED, metavar="API", example="compute", parse=parsers.api, role="tpu",
    )]
    network: Annotated[str | None, Option(
        "The VPC network. Default: the one named default.",
        group=NETWORK, metavar="NAME", example="lab", overrides="network",
        stored_as="settings.network",
    )]
    subnetwork: Annotated[str | None, Option(
        "The subnetwork: its name, or for a Shared VPC its full path.",
        group=NETWORK, metavar="NAME", example="lab-east", aliases=("--subnet",),
        overrides="network", stored_as="settings.subnetwork",
    )]
    internal_ips: Annotated[bool | None, Option(
        "Give the machines no external IP addresses.",
        group=NETWORK, type=SWITCH, aliases=("--no-address",), stored_as="settings.internal_ips",
    )]
    pip_index_url: Annotated[str | None, Option(
        "Install Python packages from this index instead of PyPI. The URL cannot contain a "
        "password.",
        group=NETWORK, metavar="URL", example="https://mirror.example.com/simple/",
        parse=parsers.index_url, stored_as="settings.pip_index_url",
    )]
    service_account: Annotated[str | None, Option(
        "The service account that the machines run as.",
        group=NETWORK, metavar="EMAIL", example="trainer@my-project.iam.gserviceaccount.com",
        stored_as="cluster.service_account",
    )]
    shielded_secure_boot: Annotated[bool | None, Option(
        "Turn on Secure Boot.",
        group=NETWORK, type=SWITCH, stored_as="settings.secure_boot",
    )]


class UpArguments(DoctorArguments, total=False):
    """The options of `tpuctl up`. None leaves an option to the settings."""

    name: Annotated[str | None, Option(
        "The cluster's name. Default: your login name.",
        metavar="NAME", example="bert", parse=cluster_name, short="-n",
    )]
    framework: Annotated[str | None, Option(
        "jax (the default), torch or tensorflow. It selects the TPU runtime.",
        metavar="NAME", example="torch", parse=framework_named, role="tpu",
    )]

    adopt: Annotated[str | None, Option(
        "Use this existing TPU, instead of creating one. tpuctl never deletes it.",
        metavar="TPU", example="my-tpu", role="tpu",
        parse=parsers.matching(
            rf"|{NODE_NAME}", "the name of a TPU. `gcloud compute tpus tpu-vm list` shows them"
        ),
    )]

    spot: Annotated[bool | None, Option(
        "Use a Spot TPU: cheaper, but Google can preempt it at any time.",
        group=CAPACITY, type=SWITCH, file_aliases=("use_spot",), overrides="capacity", role="tpu",
    )]
    preemptible: Annotated[bool | None, Option(
        "The older form of --spot. Google preempts it within 24 hours.",
        group=CAPACITY, type=SWITCH, overrides="capacity", role="tpu",
    )]
    flex_start: Annotated[bool | None, Option(
        "Wait in Google's queue, then keep the TPU for up to 7 days at half price.",
        group=CAPACITY, type=SWITCH, overrides="capacity", role="tpu",
    )]
    reserved: Annotated[bool | None, Option(
        "Use your project's reservation in the zone.",
        group=CAPACITY, type=SWITCH, overrides="capacity", role="tpu",
    )]
    reservation: Annotated[str | None, Option(
        "Use the reservation with this name.",
        group=CAPACITY, metavar="NAME", example="team-v6e",
        parse=parsers.matching(
            r"|(projects/[\w.:/-]+/reservations/)?[a-zA-Z0-9][-\w]*",
            "a reservation's name, or the path of a shared one. "
            "`gcloud compute reservations list` shows them",
        ),
        overrides="capacity", role="tpu", stored_as="spec.reservation",
    )]
    on_demand: Annotated[bool | None, Option(
        "Use an on-demand TPU, even if your settings choose another type.",
        group=CAPACITY, type=SWITCH, aliases=("--no-spot",), overrides="capacity", role="tpu",
    )]

    idle: Annotated[Duration, Option(
        "Delete the TPU and the VM after they have been idle this long. To disable, use off. "
        "Default: 1h.",
        group=LIMITS, type=DURATION_OR_OFF, metavar="TIME", example="30m",
    )]
    ttl: Annotated[Duration, Option(
        "Delete them this long from now, even if a job is running.",
        group=LIMITS, type=DURATION_OR_OFF, metavar="TIME", example="8h",
    )]
    budget: Annotated[str | float | None, Option(
        "Delete them when the cluster has cost this much, even if a job is running.",
        group=LIMITS, type=DOLLARS_OR_OFF, metavar="DOLLARS", example="50",
    )]

    wait: Annotated[Duration, Option(
        "If no TPU is available, keep trying for this long.",
        group=PLACEMENT, type=DURATION, metavar="TIME", example="6h",
        aliases=("--valid-until-duration",), role="tpu",
    )]
    queue: Annotated[bool | None, Option(
        "Wait in Google's queue (a queued resource), for 6h or as --wait says.",
        group=PLACEMENT, type=SWITCH, role="tpu",
    )]
    detach: Annotated[bool | None, Option(
        "Return once the controller VM is up. It goes on waiting for the TPU.",
        group=PLACEMENT, type=SWITCH, short="-d", aliases=("--async",), role="tpu",
    )]
    exact_zone: Annotated[bool | None, Option(
        "Fail if the zone does not offer the size, instead of using another zone.",
        group=PLACEMENT, type=SWITCH,
    )]

    tags: Annotated[Texts, Option(
        "Network tags, for firewall rules.",
        group=NETWORK, type=WORDS, metavar="TAG,...", example="allow-ssh,ml",
        parse=parsers.network_tags, stored_as="settings.tags",
    )]

    notify: Annotated[str | None, Option(
        "A webhook to call when the cluster is ready or is deleted, and when a run ends.",
        group=ADVANCED, metavar="URL", example="https://hooks.example.com/tpu",
        parse=parsers.matching(r"https?://[!-~]+", "the http or https URL to post JSON to"),
    )]
    bucket: Annotated[str | None, Option(
        "Use an existing bucket, or a folder in it. tpuctl never deletes it.",
        group=ADVANCED, metavar="BUCKET", example="my-bucket",
    )]
    allow_egress: Annotated[bool | None, Option(
        "Accept the data transfer charges for a bucket in another region.",
        group=ADVANCED, type=SWITCH,
    )]
    data_disk: Annotated[Texts, Option(
        "Attach an existing disk to the TPU: NAME, or source=NAME,mode=read-only. Several hosts "
        "can only read it. Mount it in your job's setup. tpuctl never deletes it.",
        group=ADVANCED, type=LIST, metavar="DISK", example="source=imagenet,mode=read-only",
        parse=parsers.data_disks, show=parsers.show_data_disks, role="tpu", stored_as="spec.disks",
    )]
    labels: Annotated[Pairs, Option(
        "Labels for the machines and the bucket.",
        group=ADVANCED, type=PAIRS, metavar="K=V,...", example="team=vision,paper=icml",
        parse=parsers.labels, stored_as="settings.labels",
    )]
    metadata: Annotated[Pairs, Option(
        "Extra metadata for the machines, except startup-script.",
        group=ADVANCED, type=PAIRS, metavar="K=V,...", example="enable-oslogin=TRUE",
        parse=parsers.metadata, show=parsers.show_metadata, stored_as="settings.metadata",
    )]
    topology: Annotated[str | None, Option(
        "The chip layout, such as 4x4x8. --size can then be just a generation, such as v5p.",
        group=ADVANCED, metavar="SHAPE", example="2x4", parse=str.lower, role="tpu",
        stored_as="spec.topology",
    )]
    runtime_version: Annotated[str | None, Option(
        "The TPU software version. With --api compute, an image or image family.",
        group=ADVANCED, metavar="NAME", example="tpu-ubuntu2204-base", aliases=("--version",),
        role="tpu", stored_as="spec.image",
    )]
    max_run_duration: Annotated[Duration, Option(
        "How long to keep a --flex-start TPU. Default: --ttl, or else 7d.",
        group=ADVANCED, type=DURATION, metavar="TIME", example="2d", role="tpu",
        stored_as="spec.run_seconds",
    )]
    paid: Annotated[bool | None, Option(
        "Allow a TPU that the research grant in your tpuctl.toml does not cover.",
        group=ADVANCED, type=SWITCH,
    )]
    machine_type: Annotated[str | None, Option(
        "The controller VM's machine type: x86, with 2 GB or more. Default: e2-small.",
        group=ADVANCED, metavar="TYPE", example="e2-medium",
        parse=parsers.matching(r"|[a-z][-a-z0-9]*", "the name of a Compute Engine machine type"),
        role="vm",
    )]
    boot_timeout: Annotated[Duration, Option(
        "How long a new machine may take to become ready. Default: 10m, because new IAM "
        "permissions can take seven minutes to work.",
        group=ADVANCED, type=DURATION, metavar="TIME", example="20m",
    )]
    tpu_only: Annotated[bool | None, Option(
        "Create the TPU without a controller VM.",
        group=ADVANCED, type=SWITCH, overrides="machines",
    )]
    vm_only: Annotated[bool | None, Option(
        "Create the controller VM without a TPU.",
        group=ADVANCED, type=SWITCH, overrides="machines",
    )]

# fmt: on

UP_OPTIONS = table_of(UpArguments)
DOCTOR_OPTIONS = table_of(DoctorArguments)
