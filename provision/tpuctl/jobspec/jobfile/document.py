"""A YAML file as the text that was typed, with the line of every key."""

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

Place = tuple[str | int, ...]

NULLS = ("", "~", "null", "Null", "NULL")
_QUOTE = "Indent with spaces, not tabs, and quote a value that holds ': ' or ' #', or starts with "
_QUOTE += "one of * ! @ % `."
# What the shell takes as it is: a here-document, a quoted or escaped piece, a comment.
_LITERAL = re.compile(
    r"""<<-?[ \t]*['"]?(\w+)(?s:.*?)(?:\n[ \t]*\1$|\Z)|\\.|'[^']*'|"(?:\\.|[^"\\])*"|#.*""",
    re.MULTILINE,
)
# What a word processor or a web page makes of a command.
_TYPOGRAPHY = (
    (NO_BREAK_SPACE, "The shell would take words of `{}` for one.", RETYPE_SPACES),
    (r"(?<!\w)[\u201c\u201e\u2018]", "`{}` has curly quotes, which quote nothing.", RETYPE_QUOTES),
    (r"\s[\u2013\u2014]-?[a-zA-Z]", "`{}` has an option with a long dash.", "Retype it as --."),
)
MAX_FAULTS = 30
_TOO_DEEP = f"It is nested too deeply; the limit is {input_limits.NESTING} levels."


@dataclass
class Document:
    path: Path
    fields: dict[str, Any] = field(default_factory=dict)
    """Mappings, lists and text, so that 1.10, no and 007 reach the job as typed."""
    unquoted: set[Place] = field(default_factory=set)
    _lines: dict[Place, int] = field(default_factory=dict)
    _faults: list[tuple[int | None, str, str]] = field(default_factory=list)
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
                remedy = "The least it needs is: run: python train.py"
                raise document._at(None, "It has no keys.", document._or_retype(remedy))
            document.fields = document._value(root, ())
        except MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            cause = f"It is not valid YAML: {error.problem}."
            raise document._at(line, cause, document._or_retype(_QUOTE)) from error
        except RecursionError:
            raise document._at(None, _TOO_DEEP, "Check its brackets and aliases.") from None
        except (OSError, ValueError, YAMLError) as error:
            raise document._at(None, f"{error}.", "Save it as UTF-8 text.") from error
        return document

    def line(self, place: Place) -> int | None:
        """Of the key, or else of the nearest that holds it."""
        outwards = (place[:length] for length in range(len(place), 0, -1))
        return next((self._lines[each] for each in outwards if each in self._lines), None)

    def wrong(self, place: Place, cause: str, remedy: str) -> BadInput:
        return self._at(self.line(place), cause, remedy)

    def where(self, place: Place) -> str:
        return f"{self.path.name}, line {self.line(place)}"

    def refuse(self, place: Place, cause: str, remedy: str) -> None:
        """Note a fault and go on, so that the user learns of them all at once."""
        if (fault := (self.line(place), cause, remedy)) not in self._faults[:MAX_FAULTS]:
            self._faults.append(fault)

    def require_sound(self) -> None:
        faults = sorted(self._faults, key=lambda fault: fault[0] or 0)[:MAX_FAULTS]
        if len(faults) == 1:
            raise self._at(*faults[0])
        if faults:
            lines = (f"{f'line {at}: ' if at else ''}{why} {fix}" for at, why, fix in faults)
            raise self._at(None, "\n".join(lines), "docs/reference/job-keys.md describes each key.")

    def _only_task(self) -> Node | None:
        documents = YAML(typ="base").compose_all(self._text)
        tasks = [node for node in documents if node.value]
        # SkyPilot lets a first document give only a name to those that follow.
        titled = len(tasks) > 1 and isinstance(tasks[0], MappingNode)
        if titled and [key.value for key, _ in tasks[0].value] == ["name"]:
            del tasks[0]
        if len(tasks) > 1:
            cause = f"It holds {len(tasks)} tasks, with --- between them, and a job is one task."
            remedy = "Give each a file of its own. `tpuctl run -d` queues them to run in order."
            raise self._at(tasks[1].start_mark.line + 1, cause, remedy)
        return next(iter(tasks), None)

    def _at(self, line: int | None, cause: str, remedy: str) -> BadInput:
        where = f"{self.path}, line {line}" if line else self.path
        return BadInput(f"Cannot use {where}.", cause=cause, remedy=remedy)

    def _or_retype(self, remedy: str) -> str:
        if self._text.lstrip().startswith("```"):
            return REMOVE_CODE_FENCE
        return RETYPE_SPACES if NO_BREAK_SPACE in self._text else remedy

    def _value(self, node: Node, place: Place) -> Any:
        typed = self._text[node.start_mark.index : node.end_mark.index]
        self._count(node, typed, place)
        if re.match(r"!(?!!)", typed) and not isinstance(node, MappingNode):
            cause = f"YAML would drop the first word of `{dotted(place)}`, which starts with !."
            raise self.wrong(place, cause, "Put the value in quotes.")
        if isinstance(node, ScalarNode):
            if place in (("run",), ("setup",)):
                self._check_command(node, typed, place)
            if not node.style:
                self.unquoted.add(place)
                if CURLY_QUOTED.fullmatch(typed) and place[0] not in ("description", "name"):
                    cause = f"`{dotted(place)}` is in curly quotes, which would be part of it."
                    self.refuse(place, cause, RETYPE_QUOTES)
            return node.value
        if len(place) == 2 and place[0] == "envs" and typed.startswith(("[", "{")):
            return typed
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[*place, index] = item.start_mark.line + 1
            return [self._value(item, (*place, index)) for index, item in enumerate(node.value)]
        return self._mapping(node, place)

    def _count(self, node: Node, typed: str, place: Place) -> None:
        """A few hundred bytes of aliases can stand for gigabytes."""
        self._values += 1
        if isinstance(node, MappingNode):
            self._characters += sum(len(key.value) for key, _ in node.value)
        if isinstance(node, ScalarNode) or place[:-1] == ("envs",):
            self._characters += len(typed)
        if len(place) > input_limits.NESTING:
            raise self._at(None, _TOO_DEEP, "Check its brackets and aliases.")
        values, characters = input_limits.JOB_FILE_VALUES, input_limits.JOB_FILE_CHARACTERS
        if self._values > values or self._characters > characters:
            cause = f"With its aliases written out, it is past the limit of {values:,} values or "
            cause += f"{characters:,} characters."
            raise self._at(None, cause, "Use fewer aliases, and put long values in files.")

    def _mapping(self, node: Node, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise self._at(line, "Keys should be strings.", "Put the key in quotes.")
            name = key.value
            if NO_BREAK_SPACE in name:
                raise self._at(line, f"There is no key {name!r}.", RETYPE_SPACES)
            if name == "<<":
                parts = value.value if isinstance(value, SequenceNode) else [value]
                if all(isinstance(part, MappingNode) for part in parts):
                    for part in reversed(parts):
                        merged |= self._value(part, place)
                    continue
            # Options are spelt with dashes on the command line.
            name = name.replace("-", "_") if place in ((), ("resources",)) else name
            if name in own:
                cause = f"`{dotted((*place, name))}` is a duplicate of line "
                raise self._at(line, f"{cause}{self._lines[*place, name]}.", "Keep one.")
            self._lines[*place, name] = line
            own[name] = self._value(value, (*place, name))
        return merged | own

    def _check_command(self, node: ScalarNode, typed: str, place: Place) -> None:
        """Catch valid YAML that is not the command it looks like, such as a script with no `|`."""
        bare = _LITERAL.sub("_", node.value)
        for pattern, cause, remedy in _TYPOGRAPHY:
            if re.search(pattern, bare) and not CURLY_QUOTED.fullmatch(typed):
                self.refuse(place, cause.format(place[0]), remedy)
        pairs = list(itertools.pairwise(line.strip() for line in typed.strip().split("\n")))
        continued = any(line.endswith(" \\") for line, _ in pairs) and node.style in (None, "", ">")
        # Lines that start with a dash, or that an operator joins, are one command on purpose.
        listed = (
            not node.style
            and node.start_mark.line >= self._lines[place]
            and any(a[-1:] not in "&|;" and b[:1] not in "-&|;" for a, b in pairs)
        )
        if listed or (continued and "\\ " in node.value):
            cause = f"YAML would join the lines of `{place[0]}` into one."
            self.refuse(place, cause, f"Write `{place[0]}: |`, with the lines indented below.")


def dotted(place: Place) -> str:
    return ".".join(step for step in place if isinstance(step, str))
