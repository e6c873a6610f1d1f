"""What a finished run leaves in its output folder."""

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from trainlib import curves
from trainlib.errors import JobError
from trainlib.history import History


def digest(weights: Sequence[NDArray[Any]]) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in weights)).digest()


def require_equal(digests: Sequence[bytes]) -> None:
    """Hosts that drifted apart trained separate models, and the scores describe none of them."""
    strays = [str(worker) for worker, each in enumerate(digests) if each != digests[0]]
    if strays:
        raise JobError(
            f"The hosts ended with different weights: those of worker {', '.join(strays)} "
            "are not those of worker 0. No model was saved."
        )


def write(
    folder: Path,
    scratch: Path,
    *,
    save_model: Callable[[Path], None],
    metrics: Mapping[str, object],
    history: History,
    title: str,
) -> None:
    # The agent uploads the folder as the run goes, so files are made elsewhere and moved in.
    save_model(scratch / "model.keras")
    curves.draw(history, title, scratch / "curves.png")
    (scratch / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("model.keras", "curves.png", "metrics.json"):
        shutil.move(scratch / name, folder / f"{name}.tmp")
        (folder / f"{name}.tmp").replace(folder / name)
