"""Host: this worker's settings, from the TPUCTL_* environment variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from trainlib.errors import UsageError


@dataclass(frozen=True)
class Host:
    worker: int
    workers: int
    coordinator: str
    size: str | None
    simulated: bool
    data_url: str
    checkpoint_dir: Path
    output_dir: Path
    needs_tpu: bool = False

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Host":
        """Only the data is required, so that a job also runs by hand on one machine."""
        workers = int(environ.get("TPUCTL_NUM_WORKERS", "1"))
        if not environ.get("TPUCTL_DATA_URL"):
            raise UsageError("No data was given: set TPUCTL_DATA_URL to a gs:// URL or a folder.")
        if workers > 1 and not environ.get("TPUCTL_COORDINATOR"):
            raise UsageError("With several hosts, set TPUCTL_COORDINATOR to worker 0's ip:port.")
        return cls(
            worker=int(environ.get("TPUCTL_WORKER_ID", "0")),
            workers=workers,
            coordinator=environ.get("TPUCTL_COORDINATOR", ""),
            size=environ.get("TPUCTL_SIZE") or None,
            simulated=is_simulated(environ),
            data_url=environ["TPUCTL_DATA_URL"],
            checkpoint_dir=Path(environ.get("TPUCTL_CHECKPOINT_DIR", "checkpoints")),
            output_dir=Path(environ.get("TPUCTL_OUTPUT_DIR", "outputs")),
            needs_tpu=environ.get("TPUCTL_ON_TPU") == "1",
        )

    @property
    def is_leader(self) -> bool:
        """Worker 0 prints and writes: the user watches its log, whatever its number in JAX."""
        return self.worker == 0

    def log(self, line: str) -> None:
        if self.is_leader:
            print(line, flush=True)


def is_simulated(environ: Mapping[str, str]) -> bool:
    return environ.get("TPUCTL_REHEARSAL") == "1"
