"""Passes the arguments of `tpuctl run JOB -- ARGS` to a job's shell command."""

import re
from pathlib import Path

from tpuctl.errors import BadInput

_QUOTED_OR_COMMENT = re.compile(
    r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<![^\s;&|(])\#[^\n]*""", re.DOTALL
)
_ARGUMENT = re.compile(r"\$\{?[@*1-9]")
# Inside a function, $1 is the function's own.
_FUNCTION = re.compile(r"(?:\(\)|\bfunction\s+[\w-]+)\s*\{.*?[;\n]\s*\}", re.DOTALL)
# After these, more words are a syntax error or go to the wrong program.
_NOT_SIMPLE = re.compile(r"(?:(?:^|;)\s*(?:fi|done|esac|\})|&)\s*$|\||^\s*[()]")
# Arguments meant for the training script would be printed by these, or worse, deleted.
_UTILITY = re.compile(
    r"(?:^|;|&&)\s*(?:sudo\s+)?(?:echo|printf|cat|ls|cp|mv|rm|mkdir|touch|tar|gsutil|gcloud)\b[^;&]*$"
)
_PYTHON = re.compile(r"(?:^|[;&])[ \t]*(?:\w+=\S*[ \t]+)*python[\d.]*\s", re.MULTILINE)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?\s*['"\\]?(\w+)""")


def with_arguments(command: str, source: Path) -> str:
    """Append "$@" to the command, unless it already uses its arguments."""
    expanded = _QUOTED_OR_COMMENT.sub(lambda m: m[0] if m[0][0] == '"' else " ", command)
    if _ARGUMENT.search(_FUNCTION.sub(" ", expanded)):
        return command.rstrip()
    # Quotes and comments are masked, so that only shell syntax is left, at the same offsets.
    bare = _QUOTED_OR_COMMENT.sub(_masked, command).rstrip(" \t\n;\\")
    last = re.sub(r"(\||&&)\s*\n", r"\1 ", bare).rpartition("\n")[2]
    last = re.sub(r"\$\([^()]*\)", "_", last)
    programs = len(_PYTHON.findall(bare))
    if _NOT_SIMPLE.search(last) or last.strip() in ("", *_HERE_DOCUMENT.findall(command)):
        cause = "`run` does not end in one plain command."
    elif programs > 1 or (programs and _UTILITY.search(last)):
        cause = "`run` has several commands, and the last may not be the one that you mean."
    else:
        return f'{command[: len(bare)]} "$@"'
    raise BadInput(
        f"Cannot tell where the arguments go in {source}.",
        cause=cause,
        remedy='Write "$@" where they belong, as in: python train.py "$@" | tee log',
    )


def _masked(piece: re.Match[str]) -> str:
    blank = piece[0].startswith("#") or piece[0] == "\\\n"
    return (" " if blank else "_") * len(piece[0])
