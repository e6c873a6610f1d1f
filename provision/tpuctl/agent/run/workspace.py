"""The folders of one attempt on one host."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host.disk import is_short_of_room, make_room
from tpuctl.agent.host.machine import Machine
from tpuctl.agent.run import frameworks
from tpuctl.agent.run.code import folder as code
from tpuctl.protocol.runs.records import RunRequest
from tpuctl.protocol.secrets import code_tokens


class Workspace:
    def __init__(self, machine: Machine, me: Identity, request: RunRequest, attempt: int) -> None:
        self.machine, self.me, self.request, self.attempt = machine, me, request, attempt
        self.spool = machine.state / "logs" / f"{request.id}-{attempt}"
        self.pins = machine.pins
        self._archives = machine.state / "code"
        # The same for every run, so that an editable install made by a cached setup stays valid.
        self.folder = machine.home / "run"
        self.code = self.folder / "code"
        self.outputs = self.folder / "outputs"
        self.checkpoints = self.folder / "checkpoints"
        self.mount_points = {mount: self.path(mount.path) for mount in request.mounts}
        self.placed = (*self.mount_points.values(), *(self.path(c.path) for c in request.copies))
        """Where the job's mounts and copies go."""
        self.setup = (
            "" if request.image else frameworks.prelude(request.framework)
        ) + request.setup
        # One venv for each Python and setup text, so new requirements install only the difference.
        # With an image, it holds only the record of the setup.
        python = "image" if request.image else request.python
        digest = hashlib.sha256(f"{python}{self.setup}".encode()).hexdigest()
        self.venv = machine.home / f".venv-{digest[:12]}"

    def path(self, given: str) -> Path:
        """Resolve a job's path: absolute, from its home, or from its working directory."""
        if given == "~" or given.startswith("~/"):
            return self.machine.home / given[2:]
        return self.machine.root / given.lstrip("/") if given.startswith("/") else self.code / given

    def overlaps_run_folders(self, path: Path) -> bool:
        """Whether it is in, or above, the checkpoint folder or the output folder."""
        real = Path(os.path.realpath(path))
        folders = (Path(os.path.realpath(each)) for each in (self.checkpoints, self.outputs))
        return any(real.is_relative_to(each) or each.is_relative_to(real) for each in folders)

    def clear(self) -> None:
        """Replace the last attempt's folders with empty ones. Its code is left to `unpack_code`."""
        shutil.rmtree(self.pins, ignore_errors=True)
        # Otherwise the data on a disk or bucket that the last job mounted would be deleted too.
        self.machine.unmount_under(self.folder)
        self.machine.home.mkdir(parents=True, exist_ok=True)
        owner, state = self.owner(), self._archives
        has_room = not is_short_of_room(self.machine.home)
        reusable = self.request.bundle and state.exists() and has_room
        if reusable and all(code.is_folder_of(owner, each) for each in (self.folder, self.code)):
            for path in set(self.folder.iterdir()) - {self.code}:
                code.remove(path)
        else:
            code.remove(state)
            code.remove(self.folder)
        for folder in (self.folder, self.code, self.outputs, self.checkpoints):
            if not folder.exists():
                code.make_folder(folder, owner)

    def unpack_code(self, bucket: Bucket) -> None:
        """Like `clear`, and then leave only the job's code in its folder."""
        self.clear()
        make_room(self.machine, self.venv)
        if bundle := self.request.bundle:
            code.unpack(bucket, bundle, self.code, self._archives, self.owner())

    def owner(self) -> code.Owner:
        status = self.machine.home.stat()
        return status.st_uid, status.st_gid

    def fill_in_tokens(self, secrets: Mapping[str, str]) -> None:
        for file in (self.code / name for name in self.request.token_files):
            text = file.read_bytes().decode(errors="surrogateescape")
            text = code_tokens.fill_placeholders(text, secrets)
            file.write_bytes(text.encode(errors="surrogateescape"))
