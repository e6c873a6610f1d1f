"""A run's variables, from --env and --env-file. No message here quotes a value."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tpuctl import units
from tpuctl.config import input_limits
from tpuctl.config.settings import decode_text, expand_home
from tpuctl.errors import BadInput

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
NAME_RULE = "a variable's name has only letters, digits and underscores, and no digit first"

# Any white space but the end of a line, so no-break spaces too.
_GAP = r"[^\S\n]"
_SKIPPED = re.compile(r"(?:[\s\ufeff]+|#.*)*")
_HEAD = re.compile(rf"(?:export{_GAP}+)?({NAME})(?:{_GAP}*(=)|{_GAP}*$|{_GAP}+#.*)", re.MULTILINE)
_QUOTED = re.compile(
    rf"""{_GAP}*(?:'([^']*)'|"((?:\\[\s\S]|[^"\\])*)")(?:{_GAP}*|{_GAP}*#.*)$""", re.MULTILINE
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$", "\n": ""}


def collect(
    assignments: Sequence[str],
    files: Sequence[str | Path],
    folder: Path,
    environment: Mapping[str, str],
) -> dict[str, str]:
    """The later of two wins, and every assignment comes after every file."""
    found: dict[str, str] = {}
    for file in files:
        found.update(_read(folder / expand_home(file), environment))
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not re.fullmatch(NAME, name):
            raise BadInput(
                f"--env cannot set {name!r}." if equals else "--env was given no variable's name.",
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
    return found


def require_passable(
    variables: Mapping[str, str], commands: Mapping[str, str], arguments: Sequence[str]
) -> None:
    """Refuse here what would stop the hosts from starting the job at all."""
    texts = [(f"The variable {name[:60]}", f"{name}={value}") for name, value in variables.items()]
    texts += ((f"The job's `{key}`", text) for key, text in commands.items())
    texts += ((f"Argument {number}", word) for number, word in enumerate(arguments, 1))
    sizes = [len(text.encode(errors="replace")) for _, text in texts]
    remedy = "Put it in a file in the job's folder, and have the job read that."
    for (what, text), size in zip(texts, sizes, strict=True):
        if "\0" in text:
            cause = "No program can be given one."
            raise BadInput(f"{what} holds a NUL character.", cause=cause, remedy=remedy)
        if size > input_limits.VALUE_BYTES:
            cause = (
                f"It has {units.size(size)}; the limit is {units.size(input_limits.VALUE_BYTES)}."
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


def _read(path: Path, environment: Mapping[str, str]) -> dict[str, str]:
    try:
        text = decode_text(input_limits.ENV_FILE.read(path))
    except OSError as error:
        cause, remedy = f"{error.strerror}.", "--env-file takes a file of NAME=VALUE lines."
        raise BadInput(f"Cannot read {path}.", cause=cause, remedy=remedy) from error
    except UnicodeError as error:
        cause, remedy = "It is not UTF-8 or UTF-16 text.", "Save it as UTF-8."
        raise BadInput(f"Cannot read {path}.", cause=cause, remedy=remedy) from error
    return dict(_entries(path, text, environment))


def _entries(path: Path, text: str, environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    def wrong(at: int, cause: str, remedy: str) -> BadInput:
        line = text.count("\n", 0, at) + 1
        return BadInput(f"Cannot use {path}, line {line}.", cause=cause, remedy=remedy)

    if "\0" in text:
        raise wrong(text.index("\0"), "It holds a NUL character.", "Save it as UTF-8 text.")
    at, text = 0, text + "\n"
    while (skipped := _SKIPPED.match(text, at)) and (at := skipped.end()) < len(text):
        if not (head := _HEAD.match(text, at)):
            remedy = f"Put a value of several lines in quotes. Also, {NAME_RULE}."
            raise wrong(at, "It is not of the form NAME=VALUE.", remedy)
        name, rest = head[1], text[head.end() : text.index("\n", head.end())]
        if not head[2]:
            if name not in environment:
                cause = "It has no = sign, and names no variable of this environment."
                raise wrong(at, cause, "Write NAME=VALUE, with a value of several lines in quotes.")
            value, at = environment[name], head.end()
        elif quoted := _QUOTED.match(text, head.end()):
            value, at = quoted[1] or _unescaped(quoted[2] or ""), quoted.end()
        elif rest.lstrip().startswith(("'", '"')):
            cause = f"The value of {name} opens a quote, and does not end where that closes."
            raise wrong(at, cause, "Close it, or put the whole value in the other kind of quote.")
        elif re.fullmatch(r"\s*[\u201c\u2018].*[\u201d\u2019]\s*", rest):
            cause = f"The value of {name} is in curly quotes, which would be part of it."
            raise wrong(at, cause, "Retype them, or put straight quotes around them to keep them.")
        else:
            value, at = re.split(r"\s#", rest)[0].strip(), head.end() + len(rest)
        yield name, value


def _unescaped(text: str) -> str:
    return re.sub(r"\\([\s\S])", lambda escape: _ESCAPES.get(escape[1], escape[0]), text)
