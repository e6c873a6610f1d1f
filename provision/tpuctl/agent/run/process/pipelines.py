"""Finds the pipelines and background commands in bash source, and adds a command after each.

`set -o pipefail` would be simpler, but it fails `yes | apt-get ...`, and makes
`if pip list | grep -q jax` false by chance. No trap can fix that inside a condition.
"""

import re
from dataclasses import dataclass

_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|[;|\n()]|&(?!>)")
_REDIRECTION = re.compile(r"&>>?|<<<|<<-?|[<>]&|>\||<>|>>|[<>](?!\()")
_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_ANSI_QUOTED = re.compile(r"\$'(?:[^'\\]|\\.)*'|'[^']*'", re.DOTALL)
_BACKTICKS = re.compile(r"`(?:[^`\\]|\\.)*`", re.DOTALL)
_FUNCTION_BRACKETS = re.compile(r"\([ \t]*\)")
_CLOSERS = {"if": "fi", "{": "}", **dict.fromkeys(("for", "while", "until", "select"), "done")}
_BEFORE_COMMAND = {"then", "elif", "else", "do", "!", "time", "-p"}
_INTO_HEAD = re.compile(r"\|\s*(head|grep)\b")
_READS_PIPESTATUS = re.compile(r".*(?:\n[ \t]*(?:#.*)?(?=\n))*\n?.*PIPESTATUS")


def instrumented(
    source: str, *, after_pipeline: str, after_head: str, after_background: str
) -> str:
    """`a | b` becomes `{ a | b; AFTER; }`, and `a &` becomes `a & AFTER;`. No line is added.

    `after_head` is for a pipeline into `head` or `grep`, which may stop reading early.
    KIND in `after_background` becomes "piped" after a pipeline, and otherwise nothing.
    """
    scanner = _Scanner(source, after_pipeline, after_head, after_background)
    try:
        scanner.commands("")
    except (IndexError, RecursionError):
        # Invalid syntax: bash will give the better error message.
        return source
    pieces, done = [], 0
    for at, text in sorted(scanner.insertions, key=lambda insertion: insertion[0]):
        pieces += [source[done:at], text]
        done = at
    return "".join([*pieces, source[done:]])


@dataclass
class _Pipeline:
    start: int | None = None
    end: int = 0
    piped: bool = False
    at_command: bool = True


class _Scanner:
    def __init__(
        self, source: str, after_pipeline: str, after_head: str, after_background: str
    ) -> None:
        self._source, self._at = source, 0
        self._after_pipeline, self._after_background = after_pipeline, after_background
        self._after_head = after_head
        self._heredocs: list[str] = []
        self._last_heredoc = -1
        self.insertions: list[tuple[int, str]] = []

    def commands(self, closer: str) -> str:
        """Read up to `closer`, or to the end of a `case` branch. Returns what ended it."""
        pipeline = _Pipeline()
        while True:
            start, token = self._token()
            keyword = token if pipeline.at_command else None
            if token in ("", ")", ";;", ";&", ";;&") or keyword == closer:
                self._close(pipeline)
                return token
            if token in ("|", "|&"):
                pipeline.piped = pipeline.at_command = True
            elif (token == "\n" and pipeline.at_command) or keyword in _BEFORE_COMMAND:
                continue
            elif token in (";", "\n", "&", "&&", "||"):
                self._close(pipeline, background=token == "&")
                pipeline = _Pipeline()
            elif token == "(" and self._take(_FUNCTION_BRACKETS, start):
                pipeline = _Pipeline()
            else:
                pipeline.start = start if pipeline.start is None else pipeline.start
                # After a compound command a keyword may follow at once, as in `{ (a) }`.
                pipeline.at_command = self._compound(token, keyword, start)
                pipeline.end = self._at
                if pipeline.at_command and self._peek() in ("\n", "then", "do", "else", "elif"):
                    self._close(pipeline)
                    pipeline = _Pipeline()

    def _compound(self, token: str, keyword: str | None, start: int) -> bool:
        if token == "(" and self._source.startswith("((", start):
            self._until(")", "(")
        elif token == "(":
            self.commands(")")
        elif keyword in _CLOSERS:
            self.commands(_CLOSERS[token])
        elif keyword == "function":
            self._token()
        elif keyword == "[[":
            while self._token()[1] not in ("]]", ""):
                pass
        elif keyword == "case":
            while (word := self._token()[1]) not in ("esac", ""):
                if word == ")" and self.commands("esac") == "esac":
                    break
        else:
            return False
        return True

    def _close(self, pipeline: _Pipeline, *, background: bool = False) -> None:
        # A job that reads PIPESTATUS checks the codes itself, and an added command would reset it.
        own = _READS_PIPESTATUS.match(self._source[pipeline.end : pipeline.end + 500])
        if pipeline.piped and pipeline.start is not None and not own:
            self.insertions.append((pipeline.start, " { "))
            cut = _INTO_HEAD.search(self._source, pipeline.start, pipeline.end)
            check = self._after_head if cut else self._after_pipeline
            self.insertions.append((pipeline.end, f"; {check}; }} "))
        if background:
            after = self._after_background.replace("KIND", "piped" if pipeline.piped else "")
            self.insertions.append((self._at, f" {after}; "))

    def _substitution(self) -> None:
        start, before = self._at, len(self.insertions)
        self.commands(")")
        # bash 5.2 loses the `;` that follows a here-document in there.
        if self._last_heredoc >= start and self.insertions[before:]:
            self.insertions[before:] = [(start, "set -o pipefail; ")]

    def _peek(self) -> str:
        rest = re.compile(r"[ \t]*(?:#[^\n]*)?(\n|\w*)").match(self._source, self._at)
        return rest[1] if rest else ""

    def _token(self) -> tuple[int, str]:
        """An operator, a word, or a redirection with its target; "" at the end."""
        self._take(_BLANK)
        start = self._at
        if operator := self._take(_OPERATOR):
            while operator == "\n" and self._heredocs:
                end = rf"(?ms).*?(?:^{self._heredocs.pop(0)}$\n?|\Z)"
                self._take(re.compile(end))
            return start, operator
        if (redirection := self._take(_REDIRECTION)) in ("<<", "<<-"):
            self._last_heredoc = start
            delimiter = re.escape(re.sub(r"""['"\\]""", "", self._token()[1]))
            self._heredocs.append(delimiter if redirection == "<<" else rf"\t*{delimiter}")
        elif redirection:
            self._token()
        else:
            self._word()
        return start, self._source[start : self._at]

    def _word(self) -> None:
        source, start = self._source, self._at
        while self._at < len(source):
            if source.startswith(("<(", ">("), self._at):
                self._at += 2
                self._substitution()
            elif source[self._at] == "(" and self._at > start and source[self._at - 1] in "=?*+@!":
                self._at += 1
                if source[self._at - 2] == "=":
                    while self._token()[1] not in (")", ""):
                        pass
                else:
                    self._until(")", "(")
            elif source[self._at] in " \t\n;&|<>()":
                return
            else:
                self._piece()

    def _piece(self, *, in_quotes: bool = False) -> None:
        """One character, or one quotation or expansion."""
        source, at = self._source, self._at
        if self._take(_BACKTICKS) or (not in_quotes and self._take(_ANSI_QUOTED)):
            return
        self._at += 2 if source.startswith(("\\", "$(", "${", "$$"), at) else 1
        if source.startswith("$((", at):
            self._until(")", "(")
        elif source.startswith("$(", at):
            self._substitution()
        elif source.startswith("${", at):
            self._until("}", in_quotes=in_quotes)
        elif source[at] == '"':
            self._until('"', in_quotes=True)

    def _until(self, closer: str, opener: str = "", *, in_quotes: bool = False) -> None:
        depth = 1
        while depth := depth + {opener: 1, closer: -1}.get(self._source[self._at], 0):
            self._piece(in_quotes=in_quotes)
        self._at += 1

    def _take(self, pattern: re.Pattern[str], at: int | None = None) -> str:
        if match := pattern.match(self._source, self._at if at is None else at):
            self._at = match.end()
        return match[0] if match else ""
