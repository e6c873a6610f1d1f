"""Warns, in the run's log, of files that a snapshot left out or changed."""

from collections.abc import Callable

from tpuctl.agent.sync.folder import Folder
from tpuctl.protocol.snapshots.manifests import CHECKPOINTS, WORKDIR, Manifest
from tpuctl.protocol.work_summary import name_list, printable_names

_LARGE_WORKDIR_BYTES, _MAX_WARNINGS = 10 * 10**9, 20


class SaveReport:
    def __init__(self, folders: dict[str, Folder], say: Callable[[str], None]) -> None:
        self._folders, self._say, self._warnings = folders.values(), say, set[str]()
        self.withheld: tuple[str, ...] = ()
        """The first few files that were left out because they contain credentials."""

    def published(self, manifest: Manifest) -> None:
        if manifest.partial and manifest.listings[CHECKPOINTS].files:
            self._warn("saved only the checkpoint folder for now; the others are still uploading")
        if manifest.listings[WORKDIR].bytes > _LARGE_WORKDIR_BYTES:
            self._warn(
                "the job has put over 10 GB in its working directory, and all of it is being "
                "saved. To leave data out, list it in .tpuctlignore or keep it in /tmp"
            )
        for folder in self._folders:
            if failed := folder.capture.failed:
                self._warn(f"could not save {name_list(list(failed))}")
            if names := folder.capture.credentials:
                self.withheld = printable_names(dict.fromkeys((*self.withheld, *names)))
                self._warn(
                    f"not saved (contains credentials or a secret): {name_list(names)}. "
                    "Pass keys with --secret, and keep them out of the files that the job writes"
                )
            if names := list(folder.pins.masked):
                self._warn(f"saved with a secret's value replaced by stars: {name_list(names)}")

    def finish(self) -> tuple[str, ...]:
        """Return the files that the final snapshot could not store, each with its error."""
        captures = [folder.capture for folder in self._folders]
        if names := [path for capture in captures for path in capture.open_files]:
            self._say(
                "still being written when the job ended, so only the last closed version "
                f"was saved, if any: {name_list(names)}"
            )
        failed = {path: why for capture in captures for path, why in capture.failed.items()}
        first = zip(printable_names(failed), failed.values(), strict=False)
        unsaved = tuple(f"{name} ({why})" for name, why in first)
        more = len(failed) - len(unsaved)
        return (*unsaved, f"{more:,} more files") if more else unsaved

    def _warn(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(message)
            self._say(message)
