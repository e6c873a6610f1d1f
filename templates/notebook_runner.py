"""Executes a notebook on a host, which may have Python 3.10. Takes NOTEBOOK [ARGUMENT...]."""

import asyncio
import html
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

SAVE_SECONDS = 2.0
MIN_MASKED_LENGTH = 4
STRUCTURAL_KEYS = ("cell_type", "output_type", "name", "id")
"""Keys of a cell or an output whose values the notebook format fixes, so they are never masked."""
MAX_CHARACTERS = 1_000_000
"""The most of one stream that the saved copy keeps. The log gets all of it."""
TRUNCATED_NOTE = "[Earlier output is only in the log.]\n"


class Runner(NotebookClient):
    """Passes each output on to the log, and keeps a copy of the notebook up to date."""

    def __init__(self, notebook: Any, manager: Any, copy: Path | None) -> None:
        # A cell's last outputs can be far behind its reply, and the default gives up on them.
        super().__init__(notebook, manager, timeout=None, iopub_timeout=600, startup_timeout=600)
        self.copy, self.unsaved, self.stopped = copy, True, False
        self.secrets = SecretMasker()

    def output(self, outs: Any, msg: Any, display_id: Any, cell_index: int) -> Any:
        if msg["msg_type"] == "stream":
            content = msg["content"]
            content["text"] = self.secrets.stream(content["name"], content["text"])
        return self.add_output(outs, msg, display_id, cell_index)

    def add_output(self, outs: Any, msg: Any, display_id: Any, cell_index: int) -> Any:
        show(msg["msg_type"], msg["content"])
        self.unsaved = True
        added = super().output(outs, msg, display_id, cell_index)
        if added and added.output_type == "stream":
            if len(outs) > 1 and outs[-2].get("name") == added.name:
                added.text = outs.pop(-2).text + added.text
            if len(added.text) > MAX_CHARACTERS:
                added.text = TRUNCATED_NOTE + added.text[-MAX_CHARACTERS // 2 :]
        return added

    def end_streams(self, index: int) -> None:
        for name, text in self.secrets.release().items():
            header, content = {"msg_type": "stream"}, {"name": name, "text": text}
            msg = {**header, "header": header, "parent_header": {}, "content": content}
            self.add_output(self.nb.cells[index].outputs, msg, None, index)

    def save(self) -> None:
        self.unsaved = False
        if self.copy:
            partial = self.copy.with_name(f".{self.copy.name}.tmp")
            text = nbformat.v4.writes(self.secrets.notebook(self.nb))  # type: ignore[no-untyped-call]
            partial.write_text(text, "utf-8", errors="replace")
            partial.replace(self.copy)

    async def keep_saving(self) -> None:
        while True:
            began = time.monotonic()
            if self.unsaved:
                self.save()
            await asyncio.sleep(max(SAVE_SECONDS, 20 * (time.monotonic() - began)))

    def stop(self) -> None:
        # The agent signals the kernel too, which may be using its last seconds for a checkpoint.
        self.stopped = True
        self.save()

    async def run_cells(self, name: str) -> int | str:
        """Return an exit code, or a message: `sys.exit` prints that, and exits with code 1."""
        for index, cell in enumerate(self.nb.cells):
            if self.stopped:
                break
            count = self.code_cells_executed + 1
            try:
                await self.async_execute_cell(cell, index, execution_count=count)
            except CellExecutionError as error:
                if (code := exit_code(error)) != 1:
                    return code
                return f"{name} failed in cell {index + 1}: {error.ename}: {error.evalue}"
            except DeadKernelError:
                return f"the kernel died in cell {index + 1} of {name}: a crash, or out of memory"
            finally:
                self.end_streams(index)
            self.unsaved = True
            # `%run` prints its script's exception, and calls the cell a success.
            shown = [out for out in cell.get("outputs", ()) if out.output_type == "error"]
            if shown and "raises-exception" not in cell.metadata.get("tags", ()):
                return f"{name} failed in cell {index + 1}: {shown[0].ename}: {shown[0].evalue}"
        return 0


class SecretMasker:
    """The agent masks secrets in the log, but the notebook's copy does not pass through it."""

    def __init__(self) -> None:
        names = os.environ.get("TPUCTL_SECRETS", "").split(",")
        lines = {line.strip() for name in names for line in os.environ.get(name, "").splitlines()}
        variants = {
            variant
            for line in lines
            if len(line) >= MIN_MASKED_LENGTH
            for text in (line, repr(line)[1:-1], json.dumps(line)[1:-1], in_url(line))
            for variant in (text, html.escape(text), html.escape(text, quote=False))
        }
        self.variants = sorted(variants, key=len, reverse=True)
        self.held: dict[str, str] = {}

    def stream(self, name: str, text: str) -> str:
        """Holds back what may be a value's beginning: a save or a cut may come before its end."""
        text = self.mask(self.held.pop(name, "") + text)
        longest = len(self.variants[0]) if self.variants else 0
        for at in range(max(len(text) - longest, 0), len(text)):
            if any(variant.startswith(text[at:]) for variant in self.variants):
                self.held[name] = text[at:]
                return text[:at]
        return text

    def release(self) -> dict[str, str]:
        held, self.held = self.held, {}
        return held

    def notebook(self, notebook: Any) -> Any:
        if not self.variants:
            return notebook
        return nbformat.from_dict(self.mask_fields(notebook))  # type: ignore[no-untyped-call]

    def mask_fields(self, part: dict[str, Any]) -> dict[str, Any]:
        """`part` is the notebook, a cell or an output."""
        masked = dict(part)
        for key, value in part.items():
            if key in ("cells", "outputs"):
                masked[key] = [self.mask_fields(each) for each in value]
            elif key == "data":
                masked[key] = {kind: self.mask(content) for kind, content in value.items()}
            elif key not in STRUCTURAL_KEYS:
                masked[key] = self.mask(value)
        return masked

    def mask(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.mask(key): self.mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask(item) for item in value]
        for variant in self.variants if isinstance(value, str) else ():
            value = value.replace(variant, "***")
        return value


def in_url(text: str) -> str:
    return quote(text, safe="", errors="surrogateescape")


def exit_code(error: Any) -> int:
    """sys.exit() ends a notebook as it would a script."""
    if error.ename != "SystemExit":
        return 1
    if error.evalue in ("", "None"):
        return 0
    return int(error.evalue) if error.evalue.isdecimal() else 1


def show(kind: str, content: dict[str, Any]) -> None:
    if kind == "stream":
        text = content["text"]
    elif kind == "error":
        text = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(content["traceback"])) + "\n"
    else:
        text = content.get("data", {}).get("text/plain", "")
        text += "\n" if text else ""
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


async def execute(path: Path, arguments: list[str], sockets: str) -> int | str:
    notebook = nbformat.v4.reads(path.read_text("utf-8"))  # type: ignore[no-untyped-call]
    is_leader = os.environ.get("TPUCTL_WORKER_ID", "0") == "0"
    # With no folder to look in, "python3" is this very interpreter, whatever the notebook names.
    manager = AsyncKernelManager(
        kernel_name="python3",
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        transport="ipc",
        ip=f"{sockets}/k",
        connection_file=f"{sockets}/kernel.json",
    )
    copy = Path(os.environ["TPUCTL_OUTPUT_DIR"], path.name) if is_leader else None
    runner = Runner(notebook, manager, copy)
    # Uncaptured, the last message of a library that aborts the kernel still reaches the log.
    runner.extra_arguments = ["--IPKernelApp.capture_fd_output=False"]
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, runner.stop)
    saving = asyncio.create_task(runner.keep_saving())
    try:
        await runner.async_start_new_kernel(cwd=str(path.parent))
        client = await runner.async_start_new_kernel_client()
        shell = str(Path(__file__).absolute().with_name("notebook_shell.py"))
        for source in (
            f"__import__('sys').argv = {[path.name, *arguments]!a}",
            f"exec(open({shell!a}).read(), {{}})",
        ):
            reply = await runner.async_wait_for_reply(client.execute(source, silent=True))
            if reply and reply["content"]["status"] == "error":
                return f"the kernel could not be prepared: {reply['content']['evalue']}"
        code = await runner.run_cells(path.name)
        runner.set_widgets_metadata()
    except RuntimeError:
        if not runner.stopped:
            raise
    finally:
        saving.cancel()
        runner.save()
        if manager.has_kernel:
            await manager.shutdown_kernel(now=runner.stopped)
    return 128 + signal.SIGTERM if runner.stopped else code


def main() -> int | str:
    # A socket's path has room for about a hundred bytes.
    sockets = tempfile.mkdtemp(dir="/tmp" if len(tempfile.gettempdir()) > 70 else None)
    try:
        return asyncio.run(execute(Path(sys.argv[1]).absolute(), sys.argv[2:], sockets))
    finally:
        shutil.rmtree(sockets, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main())
