"""Reads tpuctl.toml, and says on which line it is wrong."""

import re
from pathlib import Path

from tpuctl.config.input_limits import SETTINGS, parse_toml
from tpuctl.config.options.option import Option
from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.options.value_types import LIST, PAIRS, InvalidValue
from tpuctl.config.text import (
    NO_BREAK_SPACE,
    REMOVE_CODE_FENCE,
    RETYPE_SPACES,
    decode_text,
    nearest,
)
from tpuctl.errors import BadInput

PROJECT_FILE = "tpuctl.toml"

_KEYS: dict[str, Option | None] = {
    **UP_OPTIONS,
    "project": Option("The Google Cloud project."),
    "impersonate_service_account": Option("The service account to act as.", type=LIST),
    # grants.py checks this one.
    "grant": None,
}
_ALIASES = {alias: name for name, option in UP_OPTIONS.items() for alias in option.file_aliases}
_TABLES = ("grant", *(name for name, option in UP_OPTIONS.items() if option.type is PAIRS))


def read_project_file(path: Path) -> dict[str, object]:
    def invalid(cause: str, remedy: str, key: str | None = None) -> BadInput:
        start = rf"""(?m)^[ \t\[]*["']?{re.escape(key or "")}["']?[ \t]*[=.\]]"""
        found = None if key is None else re.search(start, text)
        line = f", line {len(text[: found.end()].splitlines())}" if found else ""
        return BadInput(f"Cannot read {path}{line}.", cause=cause, remedy=remedy)

    try:
        text = decode_text(SETTINGS.read(path))
        table = parse_toml(text)
    except (OSError, UnicodeError) as error:
        raise invalid(f"{error}.", "Make it a readable UTF-8 text file.") from error
    except ValueError as error:
        remedy = 'Write one option on each line, with text in straight quotes: size = "v2-8"'
        remedy = REMOVE_CODE_FENCE if text.lstrip().startswith("```") else remedy
        raise invalid(f"{error}.", RETYPE_SPACES if NO_BREAK_SPACE in text else remedy) from error
    values: dict[str, object] = {}
    for key, value in table.items():
        name = _ALIASES.get(_normalized(key), _normalized(key))
        value = value.strip() if isinstance(value, str) else value
        if name in values:
            raise invalid(f"It sets {name} twice.", "Keep one.", key)
        if value == {} and name != "grant":
            continue
        if name not in _KEYS:
            close = nearest(name, _KEYS)
            remedy = "Its keys are the options of `tpuctl up`, without the leading dashes."
            cause = f"There is no option {key!r}."
            if isinstance(value, dict):
                cause, remedy = f"It has a table, [{key}].", "Put its options at the top level."
                close = nearest(name, _TABLES)
            raise invalid(cause, f"Did you mean {close!r}?" if close else remedy, key)
        if option := _KEYS[name]:
            try:
                option.read_from_file(value)
            except InvalidValue as error:
                raise invalid(f"{key} cannot be {value!r}.", option.explain(error), key) from None
        # Otherwise a ttl written at the end of the file would silently become a label.
        for inner in value if option and isinstance(value, dict) else ():
            if _normalized(inner) in _KEYS:
                remedy = f'Move it above [{key}]. If it is meant there, write {key} = "{inner}=..."'
                raise invalid(f"The option {inner} is inside the table {key}.", remedy, inner)
        values[name] = value
    return values


def _normalized(key: str) -> str:
    return key.lower().replace("-", "_")
