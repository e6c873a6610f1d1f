"""What a finished run leaves in its output folder."""

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from trainlib import curves
from trainlib.errors import JobError
from trainlib.history import History

if TYPE_CHECKING:
    from trainlib.loop import Loop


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


def conditions(loop: "Loop") -> dict[str, object]:
    """Return what metrics.json says of any run. All hosts must call it, to compare weights."""
    digests = loop.team.gather(digest(loop.trainer.weights()))
    require_equal(digests)
    return {
        "steps": loop.step,
        "resumed_from_step": loop.first_step,
        "batch_size": loop.schedule.batch_size,
        "learning_rate": loop.schedule.learning_rate,
        "hosts": loop.team.processes,
        "devices": loop.team.devices,
        "platform": loop.team.platform,
        "rehearsal": loop.host.rehearsal,
        "weights_sha256": [each.hex() for each in digests],
    }


def write(
    folder: Path,
    scratch: Path,
    *,
    save_model: Callable[[Path], None],
    metrics: Mapping[str, object],
    history: History,
    title: str,
    model_name: str = "model.keras",
    rival: tuple[str, float] | None = None,
) -> None:
    # The agent uploads the folder as the run goes, so files are made elsewhere and moved in.
    save_model(scratch / model_name)
    curves.draw(history, title, scratch / "curves.png", rival)
    (scratch / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    folder.mkdir(parents=True, exist_ok=True)
    for name in (model_name, "curves.png", "metrics.json"):
        shutil.move(scratch / name, folder / f"{name}.tmp")
        (folder / f"{name}.tmp").replace(folder / name)


def put(path: Path, content: bytes) -> None:
    """Write an output so that the agent never uploads a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_bytes(content)
    draft.replace(path)
