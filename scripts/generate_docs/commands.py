"""docs/reference/cli.md, from each command's --help."""

import inspect
from collections.abc import Iterator
from typing import Any

from scripts.generate_docs.markdown import code, page, table
from tpuctl.cli import help
from tpuctl.cli.main import root_command

_LIKE_UP = ("launch", "create-tpu", "create-vm")


def cli() -> str:
    root, blocks = root_command(), []
    for heading, rows in help.sections(root).items():
        is_global = heading == help.GLOBAL
        named = [(code(n) if is_global else f"[{code(n)}](#tpuctl-{n})", text) for n, text in rows]
        blocks.append(table((heading, ""), named))
    for name, command in root.commands.items():
        blocks += _command(f"tpuctl {name}", command)
    return page(
        "Commands",
        "`tpuctl COMMAND --help` prints the same text. Global options work with every command.",
        *blocks,
    )


def _command(path: str, command: Any) -> Iterator[str]:
    yield f"## {path}"
    yield code(f"{path} {help.usage(command)}")
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        examples = inspect.cleandoc(paragraph.removeprefix("\b"))
        yield f"```text\n{examples}\n```" if paragraph.startswith("\b") else paragraph
    shared = set[tuple[str, str]]()
    if command.name in _LIKE_UP:
        shared = {r for rows in help.sections(root_command().commands["up"]).values() for r in rows}
    sections = {h: rows for h, rows in help.sections(command).items() if h != help.GLOBAL}
    for heading, rows in sections.items():
        if own := [(code(name), text) for name, text in rows if (name, text) not in shared]:
            yield table((heading, ""), own)
    if same := [row[0] for rows in sections.values() for row in rows if row in shared]:
        flags = (next(word for word in name.split() if word.startswith("--")) for name in same)
        yield f"It also takes these options of [`up`](#tpuctl-up): {code(*flags)}."
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", inner)
