"""Checks that the project is active, has billing, and has the required APIs enabled."""

from collections.abc import Callable

from tpuctl import errors
from tpuctl.cloud import secrets
from tpuctl.cluster.doctor.check import Finding, attempt
from tpuctl.cluster.doctor.context import Context
from tpuctl.parallel import parallel_map
from tpuctl.session import Session

RESOURCE_MANAGER = "cloudresourcemanager.googleapis.com"
SERVICES = ("tpu.googleapis.com", "compute.googleapis.com", "storage.googleapis.com")


def project(context: Context) -> Finding:
    info = context.info()
    if info.state != "ACTIVE":
        undelete = f"gcloud projects undelete {context.project}"
        return Finding(
            "problem", f"{context.project} is being deleted.", "Restore it:", (undelete,)
        )
    return Finding("ok", f"{context.project}, number {info.number}.")


def billing(context: Context) -> Finding:
    enabled = attempt(context.apis.billing.enabled)
    if isinstance(enabled, errors.TpuctlError):
        # The Billing API is off in most projects, but Compute Engine fails without billing.
        answer = attempt(context.session.cloud.compute.zones)
        if not isinstance(answer, list | errors.BillingDisabled):
            raise enabled
        enabled = isinstance(answer, list)
    if enabled:
        return Finding("ok", "A billing account is linked.")
    return Finding(
        "problem",
        f"Project {context.project} has no active billing account.",
        "Link one. Even with free TPUs, the bucket and the controller VM require it:",
        (
            "gcloud billing accounts list",
            f"gcloud billing projects link {context.project} --billing-account ACCOUNT_ID",
        ),
    )


def apis(context: Context) -> Finding:
    found = disabled_apis(context.session, (secrets.SERVICE,))
    if not (off := [service for service in found if service in SERVICES]):
        # Not even a warning, which most people would see for ever and never need to act on.
        note = " Secret Manager is disabled; only jobs with secrets need it." if found else ""
        return Finding("ok", f"Cloud TPU, Compute Engine and Cloud Storage are enabled.{note}")
    return Finding(
        "problem",
        f"These APIs are not enabled: {', '.join(off)}.",
        "Run `tpuctl doctor --fix`, or:",
        (f"gcloud services enable {' '.join(off)} --project {context.project}",),
    )


def disabled_apis(session: Session, more: tuple[str, ...] = ()) -> list[str]:
    """Without permission to list the APIs, it calls each one instead, and ignores `more`."""
    wanted = (*SERVICES, *more)
    enabled = attempt(lambda: session.cloud.setup.services.enabled(wanted))
    if not isinstance(enabled, errors.TpuctlError):
        return [service for service in wanted if service not in enabled]
    answers = dict(zip(SERVICES, parallel_map(attempt, probes(session)), strict=True))
    off = [name for name, answer in answers.items() if isinstance(answer, errors.ApiDisabled)]
    if not off and any(isinstance(answer, errors.TpuctlError) for answer in answers.values()):
        raise enabled
    return off


def probes(session: Session) -> list[Callable[[], object]]:
    """A small read from each of `SERVICES`."""
    cloud = session.cloud
    return [cloud.tpu.zones, cloud.compute.zones, lambda: cloud.storage.list("tpuctl-")]
