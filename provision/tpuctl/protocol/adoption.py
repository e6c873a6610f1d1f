"""Describes an adopted TPU, which goes on billing whatever becomes of its cluster."""

from dataclasses import dataclass, replace

from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.formatting import dollars
from tpuctl.protocol.machine_spec import ExternalTpu

GRANT_NOTE = "free only while your grant lasts"


@dataclass(frozen=True)
class AdoptedTpu:
    """A TPU that tpuctl uses, but did not create and cannot delete."""

    name: str
    zone: str
    hourly_price: float | None
    """None for a size that has no list price."""
    delete_command: str
    """The gcloud command with which its owner can delete it."""
    price_note: str = ""
    """Why it costs nothing, if it does."""

    @classmethod
    def of(cls, tpu: ExternalTpu, project: str, zone: str, hourly: float | None) -> "AdoptedTpu":
        # Google refuses to delete a node from under its queued resource.
        queued = tpu.queued_resource
        what = f"queued-resources delete {queued} --force" if queued else ""
        command = f"gcloud compute tpus {what or f'tpu-vm delete {tpu.name}'}"
        return cls(tpu.name, zone, hourly, f"{command} --zone {zone} --project {project}")

    @property
    def still_bills(self) -> str:
        price = f" {dollars(self.hourly_price)}/h" if self.hourly_price else ""
        does = (
            f"is still there ({self.price_note})"
            if self.hourly_price == 0
            else f"still bills{price}"
        )
        return f"TPU {self.name} {does}: tpuctl never deletes an adopted TPU."

    @property
    def notice(self) -> str:
        return f"{self.still_bills} To delete it: {self.delete_command}"


def adopted_by(record: ClusterRecord) -> AdoptedTpu | None:
    for spec in record.specs:
        if spec.external:
            tpu = AdoptedTpu.of(spec.external, record.project, spec.zones[0], spec.hourly)
            return tpu if spec.hourly else replace(tpu, price_note=GRANT_NOTE)
    return None


def how_to_resume(record: ClusterRecord, run: int) -> str:
    """For a run whose adopted TPU is gone."""
    name = record.external.name if record.external else "NAME"
    adopt = f"`tpuctl up -n {record.name} --adopt {name}`"
    return f"{adopt} once the TPU is back, then the same job with `--resume {run}`"
