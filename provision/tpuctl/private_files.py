"""Files that only their owner may read."""

import contextlib
import os
import tempfile
from pathlib import Path


def write_privately(path: Path, data: bytes, *, replace: bool = True) -> None:
    """The file appears whole, with mode 0600."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    draft = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        if not replace:
            # A link fails where a rename would overwrite. Some file systems have no links.
            with contextlib.suppress(OSError):
                path.hardlink_to(draft)
        if replace or not path.exists():
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
