"""Which files this disk and the bucket have both held. Only those are ever deleted there."""

import json
from pathlib import Path

from tpuctl.agent.sync.snapshot import Stamp


class Ledger:
    """It lies on the same disk as the folder, so a new or wiped disk has neither."""

    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            stored = json.loads(file.read_bytes())
            identity = int(stored["identity"])
            files = {name: (size, at) for name, (size, at) in stored["files"].items()}
        except (OSError, ValueError, LookupError, TypeError):
            identity, files = 0, {}
        self.identity = identity
        """Of the folder that it speaks of."""
        self.files: dict[str, Stamp] = files
        self._written = (identity, dict(files))

    def write(self) -> None:
        state = (self.identity, dict(self.files))
        if state[1] == self._written[1] and (state[0] == self._written[0] or not state[1]):
            return
        self._file.parent.mkdir(parents=True, exist_ok=True)
        partial = self._file.with_suffix(".partial")
        partial.write_text(json.dumps({"identity": self.identity, "files": self.files}))
        partial.replace(self._file)
        self._written = state
