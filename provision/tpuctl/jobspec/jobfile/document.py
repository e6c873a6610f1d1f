"""Parses a YAML file into values exactly as typed, with the line number of every key."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from tpuctl.config import input_limits
from tpuctl.config.text import NO_BREAK_SPACE, REMOVE_CODE_FENCE, RETYPE_SPACES, decode_text
from tpuctl.errors import BadInput
from tpuctl.jobspec.envs import CURLY_QUOTED, RETYPE_QUOTES

KeyPath = tuple[str | int, ...]

NULLS = ("", "~", "null", "Null", "NULL")
_SYNTAX_HINT = (
    "Indent with spaces, not tabs, and quote a value that contains ': ' or ' #', or starts with "
)
_SYNTAX_HINT += "one of * ! @ % `."
# What the shell takes as it is: a here-document, a quoted or escaped piece, a comment.
_LITERAL = re.compile(
    r"""<<-?[ \t]*['"]?(\w+)(?s:.*?)(?:\n[ \t]*\1$|\Z)|\\.|'[^']*'|"(?:\\.|[^"\\])*"|#.*""",
    re.MULTILINE,
)
# What a word processor or a web page makes of a command.
_TYPOGRAPHY = (
    (NO_BREAK_SPACE, "The shell would read several words of `{}` as one.", RETYPE_SPACES),
    (
        r"(?<!\w)[\u201c\u201e\u2018]",
        "`{}` has curly quotes, which the shell does not treat as quotes.",
        RETYPE_QUOTES,
    ),
    (r"\s[\u2013\u2014]-?[a-zA-Z]", "`{}` has an option with a long dash.", "Retype it as --."),
)
MAX_ERRORS = 30
_TOO_DEEP = f"The file is nested too deeply; the limit is {input_limits.NESTING} levels."


@dataclass
class Document:
    path: Path
    fields: dict[str, Any] = field(default_factory=dict)
    """Mappings, lists and text, so that 1.10, no and 007 reach the job as typed."""
    unquoted: set[KeyPath] = field(default_factory=set)
    _lines: dict[KeyPath, int] = field(default_factory=dict)
    _errors: list[tuple[int | None, str, str]] = field(default_factory=list)
    _text: str = ""
    _values: int = 0
    _characters: int = 0

    @classmethod
    def read(cls, path: Path) -> "Document":
        document = cls(path)
        try:
            document._text = decode_text(input_limits.JOB_FILE.read(path))
            root = document._only_task()
            if not isinstance(root, MappingNode):
                remedy = "A job file needs at least this line: run: python train.py"
                raise document._error_at(
                    None, "The file has no keys.", document._remedy_for_paste(remedy)
                )
            document.fields = document._value(root, ())
        except MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            cause = f"The file is not valid YAML: {error.problem}."
            raise document._error_at(
                line, cause, document._remedy_for_paste(_SYNTAX_HINT)
            ) from error
        except RecursionError:
            raise document._error_at(None, _TOO_DEEP, "Check its brackets and aliases.") from None
        except (OSError, ValueError, YAMLError) as error:
            raise document._error_at(None, f"{error}.", "Save it as UTF-8 text.") from error
        return document

    def line(self, key_path: KeyPath) -> int | None:
        """The line of the key, or else of its nearest parent."""
        outwards = (key_path[:length] for length in range(len(key_path), 0, -1))
        return next((self._lines[each] for each in outwards if each in self._lines), None)

    def error(self, key_path: KeyPath, cause: str, remedy: str) -> BadInput:
        return self._error_at(self.line(key_path), cause, remedy)

    def where(self, key_path: KeyPath) -> str:
        return f"{self.path.name}, line {self.line(key_path)}"

    def add_error(self, key_path: KeyPath, cause: str, remedy: str) -> None:
        """Record an error and continue, so that the user sees all of them at once."""
        if (entry := (self.line(key_path), cause, remedy)) not in self._errors[:MAX_ERRORS]:
            self._errors.append(entry)

    def raise_errors(self) -> None:
        errors = sorted(self._errors, key=lambda entry: entry[0] or 0)[:MAX_ERRORS]
        if len(errors) == 1:
            raise self._error_at(*errors[0])
        if errors:
            lines = (f"{f'line {at}: ' if at else ''}{why} {fix}" for at, why, fix in errors)
            raise self._error_at(
                None, "\n".join(lines), "docs/reference/job-keys.md describes each key."
            )

    def _only_task(self) -> Node | None:
        documents = YAML(typ="base").compose_all(self._text)
        tasks = [node for node in documents if node.value]
        # SkyPilot lets a first document give only a name to those that follow.
        titled = len(tasks) > 1 and isinstance(tasks[0], MappingNode)
        if titled and [key.value for key, _ in tasks[0].value] == ["name"]:
            del tasks[0]
        if len(tasks) > 1:
            cause = f"The file has {len(tasks)} tasks separated by ---, but a job is one task."
            remedy = "Give each a file of its own. `tpuctl run -d` queues them to run in order."
            raise self._error_at(tasks[1].start_mark.line + 1, cause, remedy)
        return next(iter(tasks), None)

    def _error_at(self, line: int | None, cause: str, remedy: str) -> BadInput:
        where = f"{self.path}, line {line}" if line else self.path
        return BadInput(f"Cannot use {where}.", cause=cause, remedy=remedy)

    def _remedy_for_paste(self, remedy: str) -> str:
        if self._text.lstrip().startswith("```"):
            return REMOVE_CODE_FENCE
        return RETYPE_SPACES if NO_BREAK_SPACE in self._text else remedy

    def _value(self, node: Node, key_path: KeyPath) -> Any:
        typed = self._text[node.start_mark.index : node.end_mark.index]
        self._check_limits(node, typed, key_path)
        if re.match(r"!(?!!)", typed) and not isinstance(node, MappingNode):
            cause = f"YAML would drop the first word of `{dotted(key_path)}`, which starts with !."
            raise self.error(key_path, cause, "Put the value in quotes.")
        if isinstance(node, ScalarNode):
            if key_path in (("run",), ("setup",)):
                self._check_command(node, typed, key_path)
            if not node.style:
                self.unquoted.add(key_path)
                if CURLY_QUOTED.fullmatch(typed) and key_path[0] not in ("description", "name"):
                    cause = f"`{dotted(key_path)}` is in curly quotes, which would be part of it."
                    self.add_error(key_path, cause, RETYPE_QUOTES)
            return node.value
        if len(key_path) == 2 and key_path[0] == "envs" and typed.startswith(("[", "{")):
            return typed
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[*key_path, index] = item.start_mark.line + 1
            return [self._value(item, (*key_path, index)) for index, item in enumerate(node.value)]
        return self._mapping(node, key_path)

    def _check_limits(self, node: Node, typed: str, key_path: KeyPath) -> None:
        """A few hundred bytes of aliases can expand to gigabytes."""
        self._values += 1
        if isinstance(node, MappingNode):
            self._characters += sum(len(key.value) for key, _ in node.value)
        if isinstance(node, ScalarNode) or key_path[:-1] == ("envs",):
            self._characters += len(typed)
        if len(key_path) > input_limits.NESTING:
            raise self._error_at(None, _TOO_DEEP, "Check its brackets and aliases.")
        values, characters = input_limits.JOB_FILE_VALUES, input_limits.JOB_FILE_CHARACTERS
        if self._values > values or self._characters > characters:
            cause = (
                f"With its aliases expanded, the file exceeds the limit of {values:,} values or "
            )
            cause += f"{characters:,} characters."
            raise self._error_at(None, cause, "Use fewer aliases, and put long values in files.")

    def _mapping(self, node: Node, key_path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise self._error_at(line, "Keys should be strings.", "Put the key in quotes.")
            name = key.value
            if NO_BREAK_SPACE in name:
                raise self._error_at(line, f"There is no key {name!r}.", RETYPE_SPACES)
            if name == "<<":
                parts = value.value if isinstance(value, SequenceNode) else [value]
                if all(isinstance(part, MappingNode) for part in parts):
                    for part in reversed(parts):
                        merged |= self._value(part, key_path)
                    continue
            # Options are spelled with dashes on the command line.
            name = name.replace("-", "_") if key_path in ((), ("resources",)) else name
            if name in own:
                cause = f"`{dotted((*key_path, name))}` is a duplicate of line "
                raise self._error_at(line, f"{cause}{self._lines[*key_path, name]}.", "Keep one.")
            self._lines[*key_path, name] = line
            own[name] = self._value(value, (*key_path, name))
        return merged | own

    def _check_command(self, node: ScalarNode, typed: str, key_path: KeyPath) -> None:
        """Catch valid YAML that is not the command it looks like, such as a script with no `|`."""
        bare = _LITERAL.sub("_", node.value)
        for pattern, cause, remedy in _TYPOGRAPHY:
            if re.search(pattern, bare) and not CURLY_QUOTED.fullmatch(typed):
                self.add_error(key_path, cause.format(key_path[0]), remedy)
        pairs = list(itertools.pairwise(line.strip() for line in typed.strip().split("\n")))
        continued = any(line.endswith(" \\") for line, _ in pairs) and node.style in (None, "", ">")
        # Lines that start with a dash, or that an operator joins, are one command on purpose.
        listed = (
            not node.style
            and node.start_mark.line >= self._lines[key_path]
            and any(a[-1:] not in "&|;" and b[:1] not in "-&|;" for a, b in pairs)
        )
        if listed or (continued and "\\ " in node.value):
            cause = f"YAML would join the lines of `{key_path[0]}` into one."
            self.add_error(
                key_path, cause, f"Write `{key_path[0]}: |`, with the lines indented below."
            )


def dotted(key_path: KeyPath) -> str:
    return ".".join(step for step in key_path if isinstance(step, str))
