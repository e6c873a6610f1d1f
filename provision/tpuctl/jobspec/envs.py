"""A run's variables, from --env and --env-file. No message here quotes a value."""

import io
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tpuctl import units
from tpuctl.config import input_limits
from tpuctl.config.settings import expand_home
from tpuctl.config.text import decode_text
from tpuctl.errors import BadInput

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
NAME_RULE = (
    "a variable's name must use only letters, digits and underscores, and not start with a digit"
)
CURLY_QUOTED = re.compile(r"[\u201c\u201e\u2018].*[\u201c\u201d\u2019]", re.DOTALL)
RETYPE_QUOTES = "Retype them, or put straight quotes around them to keep them."

_ASSIGNMENT = re.compile(rf"(?:export\s+)?({NAME})\s*=\s*(['\"]?)")
_SINGLE_QUOTED = re.compile(r"(?:\\.|[^'\\])*", re.DOTALL)
# Stands for \$, for which python-dotenv has no escape. Files with a real NUL are rejected.
_ESCAPED_DOLLAR = "\0"


def collect(
    assignments: Sequence[str],
    files: Sequence[str | Path],
    folder: Path,
    environment: Mapping[str, str],
) -> dict[str, str]:
    """Later values override earlier ones, and --env overrides every --env-file."""
    found, shell = dict[str, str](), dict(environment)
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not re.fullmatch(NAME, name):
            raise BadInput(
                f"--env cannot set {name!r}." if equals else "--env needs a variable's name.",
                cause=f"{NAME_RULE.capitalize()}.",
                remedy="Write --env NAME=VALUE, or --env NAME to pass on this shell's value.",
            )
        if not equals and name not in environment:
            raise BadInput(
                f"--env {name} has no value.",
                cause=f"{name} is not set in this environment.",
                remedy=f"Export it, or write --env {name}=VALUE.",
            )
        found[name] = value if equals else environment[name]
    read: dict[str, str] = {}
    for file in files:
        for name, value in _entries(folder / expand_home(file), ChainMap(found, read, shell)):
            read[name] = value
    return read | found


def require_valid(
    variables: Mapping[str, str], commands: Mapping[str, str], arguments: Sequence[str]
) -> None:
    """Reject variables, commands and arguments with which Linux could not start the job."""
    texts = [(f"The variable {name[:60]}", f"{name}={value}") for name, value in variables.items()]
    texts += ((f"The job's `{key}`", text) for key, text in commands.items())
    texts += ((f"Argument {number}", word) for number, word in enumerate(arguments, 1))
    sizes = [len(text.encode(errors="replace")) for _, text in texts]
    remedy = "Put it in a file in the job's folder, and have the job read that."
    for (what, text), size in zip(texts, sizes, strict=True):
        if "\0" in text:
            cause = "Linux cannot pass that character to a program."
            raise BadInput(f"{what} contains a NUL character.", cause=cause, remedy=remedy)
        if size > input_limits.VALUE_BYTES:
            cause = (
                f"It is {units.size(size)}; the limit is {units.size(input_limits.VALUE_BYTES)}."
            )
            raise BadInput(f"{what} is too long.", cause=cause, remedy=remedy)
    count = len(variables) + len(arguments)
    if count > input_limits.VALUES or sum(sizes) > input_limits.VALUES_BYTES:
        raise BadInput(
            "The job has too many variables and arguments, or too long ones.",
            cause=f"There are {count:,}, of {units.size(sum(sizes))}; the limit is "
            f"{input_limits.VALUES:,}, of {units.size(input_limits.VALUES_BYTES)}.",
            remedy="Put them in a file in the job's folder, and have the job read that.",
        )


def _text(path: Path) -> str:
    try:
        text = decode_text(input_limits.ENV_FILE.read(path))
    except OSError as error:
        cause, remedy = f"{error.strerror}.", "--env-file takes a file of NAME=VALUE lines."
        raise BadInput(f"Cannot read {path}.", cause=cause, remedy=remedy) from error
    except UnicodeError as error:
        cause, remedy = "The file is not UTF-8 or UTF-16 text.", "Save it as UTF-8."
        raise BadInput(f"Cannot read {path}.", cause=cause, remedy=remedy) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        cause, remedy = "The line contains a NUL character.", "Save it as UTF-8 text."
        raise BadInput(f"Cannot use {path}, line {line}.", cause=cause, remedy=remedy)
    # Joining two files leaves the second one's byte order mark at the start of a line.
    return text.replace("\n\ufeff", "\n")


class _BadLine(Exception):
    """Its arguments are the cause and the remedy."""


def _entries(path: Path, known: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    # dotenv_values would skip a bad line, and expand what is in single quotes.
    from dotenv.parser import parse_stream

    text = re.sub(
        r"\\.", lambda pair: _ESCAPED_DOLLAR if pair[0] == "\\$" else pair[0], _text(path)
    )
    size = 0
    for name, value, (raw, line), failed in parse_stream(io.StringIO(text)):
        if name is None and not failed:
            continue
        try:
            value = _value(name or "", value, raw.strip(), known)
            _require_size(size := size + len(value), input_limits.VALUES_BYTES)
        except _BadLine as error:
            line += raw.removesuffix(raw.lstrip()).count("\n")
            cause, remedy = error.args
            raise BadInput(f"Cannot use {path}, line {line}.", cause=cause, remedy=remedy) from None
        yield str(name), value


def _value(name: str, value: str | None, raw: str, known: Mapping[str, str]) -> str:
    head = _ASSIGNMENT.match(raw)
    if head and not name:
        cause = f"The value of {head[1]} has an unclosed quote, or text after its closing quote."
        raise _BadLine(cause, "Close it, or put the whole value in the other kind of quote.")
    if not re.fullmatch(NAME, name) or (value is not None and not head):
        remedy = f"Put a value of several lines in quotes. Also, {NAME_RULE}."
        raise _BadLine("The line is not of the form NAME=VALUE.", remedy)
    if value is None or not head:
        if name not in known:
            cause = "The line has no = sign, and is not the name of an environment variable."
            raise _BadLine(cause, "Write NAME=VALUE, with a value of several lines in quotes.")
        return known[name]
    if head[2] == "'" and (inside := _SINGLE_QUOTED.match(raw, head.end())):
        # As typed, since a password may contain ${ or two backslashes.
        return inside[0].replace("\\'", "'").replace(_ESCAPED_DOLLAR, "\\$")
    if head[2]:
        return _expanded(name, value.replace("\\\n", ""), known).replace(_ESCAPED_DOLLAR, "$")
    if CURLY_QUOTED.fullmatch(value):
        cause = f"The value of {name} is in curly quotes, which would be part of it."
        raise _BadLine(cause, RETYPE_QUOTES)
    return (
        _expanded(name, value, known)
        .replace(_ESCAPED_DOLLAR + "{", "${")
        .replace(_ESCAPED_DOLLAR, "\\$")
    )


def _expanded(name: str, value: str, known: Mapping[str, str]) -> str:
    from dotenv.variables import Variable, parse_variables

    parts, size = list[str](), 0
    for atom in parse_variables(value):
        if not isinstance(atom, Variable):
            parts.append(atom.resolve(known))
        elif atom.name in known or (atom.default is not None and "${" not in atom.default):
            parts.append(atom.resolve(known) or atom.default or "")
            _require_size(size := size + len(parts[-1]), input_limits.VALUE_BYTES)
        else:
            # Other tools expand it to nothing, which corrupts a password or a path.
            raise _BadLine(
                f"The value of {name} uses a ${{...}} variable that is not set earlier in the file "
                "or in this environment.",
                "Set it, or give a default: ${NAME:-text}. To keep the $, use single quotes.",
            )
    return "".join(parts)


def _require_size(size: int, limit: int) -> None:
    """Twenty lines that each double the one before expand to megabytes."""
    if size > limit:
        cause = f"The values are too long; the limit is {units.size(limit)}."
        raise _BadLine(cause, "Put them in a file in the job's folder, and have the job read that.")
