"""A YAML file as the text that was typed, with the line of every key."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from tpuctl.config.settings import NO_BREAK, RETYPE, decode_text
from tpuctl.errors import BadInput

Place = tuple[str | int, ...]

NULLS = ("", "~", "null", "Null", "NULL")
_QUOTE = "Indent with spaces, not tabs, and quote a value that holds ': ' or ' #', or starts with "
_QUOTE += "one of * ! @ % `."
_MAX_NODES = 100_000


@dataclass
class Document:
    path: Path
    fields: dict[str, Any] = field(default_factory=dict)
    """Mappings, lists and text, so that 1.10, no and 007 reach the job as typed."""
    unquoted: set[Place] = field(default_factory=set)
    _lines: dict[Place, int] = field(default_factory=dict)
    _text: str = ""

    @classmethod
    def read(cls, path: Path) -> "Document":
        document = cls(path)
        try:
            document._text = decode_text(path.read_bytes())
            root = YAML(typ="base").compose(document._text)
            if not isinstance(root, MappingNode):
                remedy = "The least it needs is: run: python train.py"
                raise document._at(None, "It has no keys.", document._or_retype(remedy))
            document.fields = document._value(root, ())
        except MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            cause = f"It is not valid YAML: {error.problem}."
            raise document._at(line, cause, document._or_retype(_QUOTE)) from error
        except (OSError, ValueError, YAMLError, RecursionError) as error:
            raise document._at(None, f"{error}.", "Save it as UTF-8 text.") from error
        return document

    def line(self, place: Place) -> int | None:
        """Of the key, or else of the nearest that holds it."""
        outwards = (place[:length] for length in range(len(place), 0, -1))
        return next((self._lines[each] for each in outwards if each in self._lines), None)

    def wrong(self, place: Place, cause: str, remedy: str) -> BadInput:
        return self._at(self.line(place), cause, remedy)

    def _at(self, line: int | None, cause: str, remedy: str) -> BadInput:
        where = f"{self.path}, line {line}" if line else self.path
        return BadInput(f"Cannot use {where}.", cause=cause, remedy=remedy)

    def _or_retype(self, remedy: str) -> str:
        if self._text.lstrip().startswith("```"):
            return "Remove the ``` lines that were copied with it."
        return RETYPE if NO_BREAK in self._text else remedy

    def _value(self, node: Node, place: Place) -> Any:
        typed = self._text[node.start_mark.index : node.end_mark.index]
        if len(self._lines) > _MAX_NODES or len(place) > 20:
            raise self._at(None, "Its aliases never end.", "Write the values out.")
        if re.match(r"!(?!!)", typed) and not isinstance(node, MappingNode):
            cause = f"YAML would drop the first word of `{dotted(place)}`, which starts with !."
            raise self.wrong(place, cause, "Put the value in quotes.")
        if isinstance(node, ScalarNode):
            if place in (("run",), ("setup",)):
                self._check_command(node, typed, place)
            if not node.style:
                self.unquoted.add(place)
            return node.value
        if len(place) == 2 and place[0] == "envs" and typed.startswith(("[", "{")):
            return typed
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[*place, index] = item.start_mark.line + 1
            return [self._value(item, (*place, index)) for index, item in enumerate(node.value)]
        return self._mapping(node, place)

    def _mapping(self, node: Node, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise self._at(line, "Keys should be strings.", "Put the key in quotes.")
            name = key.value
            if NO_BREAK in name:
                raise self._at(line, f"There is no key {name!r}.", RETYPE)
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
        if NO_BREAK in re.sub(r"""'[^']*'|"[^"]*"|#.*""", "", node.value):
            raise self.wrong(place, f"The shell would take words of `{place[0]}` for one.", RETYPE)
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
            raise self.wrong(place, cause, f"Write `{place[0]}: |`, with the lines indented below.")


def dotted(place: Place) -> str:
    return ".".join(step for step in place if isinstance(step, str))
