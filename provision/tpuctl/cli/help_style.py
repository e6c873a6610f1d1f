"""Keeps Python's types, such as <list[str]> and [x>=0], out of the help."""

from typing import Any

HELP_FLAGS = ["-h", "--help"]


def tidy(root: Any) -> None:
    """Typer has no settings for these, so each parameter's own methods are overridden."""
    commands = [root]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        context = command.context_class(command, help_option_names=HELP_FLAGS)
        for parameter in (*command.params, command.get_help_option(context)):
            parameter._get_number_range_help_str = lambda: None
            if parameter.param_type_name == "argument":
                _tidy_argument(parameter)
            elif parameter.is_flag:
                parameter.metavar = " "


def _tidy_argument(argument: Any) -> None:
    name = argument.metavar = argument.metavar or argument.name.upper()
    # The parser may take for optional what a command then asks for in its own words.
    needed = argument.required or "..." in name
    argument.get_usage_pieces = lambda _: [name if needed else f"[{name}]"]
    argument.display_type_rich = lambda ctx: ""
