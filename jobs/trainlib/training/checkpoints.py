"""Saves and loads checkpoints, one file each, and checks that the hosts' weights are equal."""

import hashlib
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainlib.errors import JobError
from trainlib.training.history import History

_KEEP = 2


@dataclass(frozen=True)
class Checkpoint:
    step: int
    arrays: Sequence[NDArray[Any]]
    history: History
    # 0 where the checkpoint does not say.
    batch_size: int = 0


def save(folder: Path, checkpoint: Checkpoint) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"step-{checkpoint.step:09d}.npz"
    draft = path.with_name(f"{path.name}.tmp")
    history = np.frombuffer(checkpoint.history.to_json().encode(), np.uint8)
    with draft.open("wb") as file:
        np.savez(
            file,
            *checkpoint.arrays,
            step=checkpoint.step,
            history=history,
            batch_size=checkpoint.batch_size,
        )
    draft.replace(path)
    for stale in (*_newest_first(folder)[_KEEP:], *folder.glob("step-*.npz.tmp")):
        stale.unlink(missing_ok=True)


def load_latest(folder: Path, warn: Callable[[str], None]) -> Checkpoint | None:
    for path in _newest_first(folder):
        try:
            return _load(path)
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            # Left in place, it would count as one of the newest and push out a good one.
            path.replace(path.with_suffix(".damaged"))
            warn(f"Skipping the damaged checkpoint {path.name}: {error}")
    return None


def _load(path: Path) -> Checkpoint:
    with path.open("rb") as file, np.load(file) as stored:
        count = sum(name.startswith("arr_") for name in stored.files)
        return Checkpoint(
            step=int(stored["step"]),
            arrays=[stored[f"arr_{index}"] for index in range(count)],
            history=History.from_json(stored["history"].tobytes().decode()),
            batch_size=int(stored.get("batch_size", 0)),
        )


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.npz"), reverse=True)


def digest(weights: Sequence[NDArray[Any]]) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in weights)).digest()


def require_equal(digests: Sequence[bytes]) -> None:
    """Hosts that drifted apart trained separate models, and the scores describe none of them."""
    different = [str(worker) for worker, each in enumerate(digests) if each != digests[0]]
    if different:
        raise JobError(
            f"The hosts ended with different weights: worker {', '.join(different)} "
            "differs from worker 0. No model was saved."
        )
