"""Lays out --help: plain text in groups, with what most people need at the top."""

from collections import defaultdict
from typing import Any

import typer

from tpuctl.config.options.option import COMMON, GROUPS

GLOBAL = "Global options"
_ARGUMENTS = "Arguments"


def write(command: Any, context: typer.Context, formatter: Any) -> None:
    formatter.write_usage(context.command_path, usage(command))
    formatter.write_paragraph()
    formatter.write_text(command.help)
    for heading, rows in sections(command).items():
        with formatter.section(typer.style(heading, bold=True)):
            formatter.write_dl(rows)


def sections(command: Any) -> dict[str, list[tuple[str, str]]]:
    """The rows under each heading."""
    commands, options = defaultdict(list), defaultdict(list)
    for name, inner in getattr(command, "commands", {}).items():
        summary = inner.help.partition("\n")[0]
        commands[inner.rich_help_panel or "Commands"].append((name, summary))
    for parameter in (parameter for parameter in command.params if not parameter.hidden):
        text = parameter.help
        if parameter.param_type_name == "argument":
            options[_ARGUMENTS].append((_metavar(parameter), text))
            continue
        names = ", ".join(sorted(parameter.opts, key=len) + parameter.secondary_opts)
        value = "" if parameter.is_flag else f" {_metavar(parameter)}"
        default = f" Default: {parameter.default}." if value and parameter.default else ""
        options[parameter.rich_help_panel or COMMON].append((names + value, text + default))
    headings = sorted(options, key=_position)
    return {**commands, **{heading: options[heading] for heading in headings}}


def _position(heading: str) -> int:
    """A command's own headings come after the tables' groups, and before the global options."""
    order = (_ARGUMENTS, *GROUPS, "", GLOBAL)
    return order.index(heading if heading in order else "")


def usage(command: Any) -> str:
    if hasattr(command, "commands"):
        return "COMMAND [OPTIONS]"
    words = ["[OPTIONS]"]
    for argument in (p for p in command.params if p.param_type_name == "argument"):
        name = _metavar(argument)
        # A command may declare a list optional, to ask for it in its own words.
        words.append(name if argument.required or "..." in name else f"[{name}]")
    return " ".join(words)


def _metavar(parameter: Any) -> str:
    return str(parameter.metavar or parameter.name.upper())
