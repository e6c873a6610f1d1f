"""Finds bucket names in a piece of code, a config file or a command line."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

Access = Literal["read", "restore", "write"]
"""To restore is to read a checkpoint."""

Lookup = Callable[[str], str | None]
"""Gives a variable's value, if it is known."""

HINTS = ("gs://", "gcs://", "bucket(", "gcsfuse ")
"""A file with none of these names no bucket."""

# A text with more is a list of files, and the rest of it names the same buckets.
_MAX_ADDRESSES = 500
_MAX_VARIABLES = 50
_VARIABLE = r"\$?\{[^{}\n]{1,200}\}|\$[A-Za-z_]\w*"
_NAME = rf"(?:{_VARIABLE}|[-\w.]){{1,230}}+"
_ADDRESS = re.compile(
    rf"(?<![a-z])gc?s://"
    rf"""(?:(?P<name>{_NAME})(?![$*{{%<\[]|(?<=[-_])["'])"""
    r"""|(?:["']\s*[+,]|(?:%s|\{\})[^"'\n]{0,200}["'](?:\s*%\s*\(?|\.format\())\s*(?P<added>[\w.]+))"""
    rf"""|(?:\.|\.get_)bucket\(\s*(?:f?["'](?P<literal>{_NAME})["']|(?P<held>[\w.]+)\s*[,)])"""
    rf"""|(?:^|[;&|]|sudo)[ \t]*gcsfuse\s(?:[^\n;&|]{{0,300}}\s)?"?(?P<fused>(?!-){_NAME})"?"""
    r"[ \t]+[^\s;&|-]\S*[ \t]*(?=$|[;&|])",
    re.MULTILINE,
)
_MESSAGE = re.compile(
    r"""(?:help\s*=|print\(|Error\(|\.(?:info|warning|debug|error)\()\s*f?["'][^"']*\s$"""
)
_URL_VARIABLE = re.compile(r"""(?m)^[ \t]*(?:export )?(\w+)\s*=\s*f?["']?(gs://[^\s"']+)""")
_BUCKET = re.compile(r"[a-z0-9][-a-z0-9_.]{1,220}[a-z0-9]")
_COPY = re.compile(r"""\b(?:cp|mv|rsync)(?:\s|["'],)""")
_END_OF_COMMAND = re.compile(r"""["']?(?:\s+--?[-\w]+(?:=\S+)?)*\s*(?:$|[;&|)>\]]|\d>)""")
_OPTION_WITH_VALUE = re.compile(r"""--?[-\w]+[= ]\S+\s+["']?""")
_CREATE = re.compile(r"\b(?:gsutil\b.*\bmb|buckets\s+create)\s")
_LABEL = re.compile(r"""(?:--?)?[A-Za-z_][-\w.]+""")
_CALL = re.compile(r"([\w.]+)\([^()]*$")
_WRAPPER_CALL = re.compile(r"(?i)(?:get|getenv|join|path|str|field|option|argument)$")
_INPUT = re.compile(
    r"(?i)load(?<!upload)|init|restore|resume|pretrain|input|source|read|from|vocab|tokeni|teacher"
    r"|h[eo]ld[-_]?out|check_output"
)
_OUTPUT = re.compile(
    r"(?i)(?<![a-z])out(?:put|dir|path|file|s?(?![a-z]))|save|write|upload|export|dest|result"
    r"|checkpoint|ckpt|(?<![a-z])log(?:s|dir|ging)?(?![a-z.])|(?:work|model|run|job|exp)[-_]?dir"
    r"|cache|tensorboard|artifact|profil|(?<![a-z])(?:to_|dst)"
)
_WEIGHTS = re.compile(r"(?i)checkpoint|ckpt|param|weight|restore|resume|init|model")


@dataclass(frozen=True)
class Address:
    bucket: str
    line: int
    access: Access
    before: str
    """What leads up to it, such as `--output ` or `DATA = "`."""

    @property
    def is_created(self) -> bool:
        """The job itself creates the bucket."""
        return bool(_CREATE.search(self.before))


def contains_any(text: str) -> bool:
    return bool(_ADDRESS.search(text))


def find(text: str, lookup: Lookup) -> Iterator[Address]:
    line, counted, previous = 1, 0, 0
    for found in itertools.islice(_ADDRESS.finditer(text), _MAX_ADDRESSES):
        start, end = found.span()
        variable = found["added"] or found["held"]
        written = found["name"] or found["literal"] or found["fused"] or f"{{{variable}}}"
        name = _expanded(written, lookup).partition("/")[0].rstrip(".")
        line, counted = line + text.count("\n", counted, start), start
        before = _statement(text[max(0, start - 200) : start])
        label = before[-(start - previous) :] if start > previous else ""
        previous, after = end, text[end : end + 300].partition("\n")[0]
        if _BUCKET.fullmatch(name) and not _MESSAGE.search(before):
            yield Address(name, line, _access(before, label, after), before)


def url_variables(text: str) -> dict[str, str]:
    return dict(_URL_VARIABLE.findall(text)[:_MAX_VARIABLES])


def with_urls(text: str, urls: Mapping[str, str]) -> str:
    """With each of these variables replaced where it is used, as in `--output $ROOT/run1`."""
    if not urls:
        return text
    names = "|".join(map(re.escape, urls))
    use = (
        rf"\$?\{{({names})\}}|\$({names})\b"
        rf"""|os\.(?:environ(?:\.get)?|getenv)[(\[]["']({names})["'][)\]]"""
        rf"|(?:(?<=[(,=])|(?<=[,=] ))({names})(?=\s*[+,)])"
    )
    return re.sub(use, lambda found: urls[found[found.lastindex or 0]], text)


def _statement(before: str) -> str:
    """With the start of the call, or the line above, if the address's own line has no name."""
    above, _, own = before.rpartition("\n")
    if re.search(r"\w\w", own.replace("default", "")):
        return own
    start = above.rfind("\n", 0, above.rfind("(") if above.rfind("(") > above.rfind(")") else None)
    return before[start + 1 :].replace("\n", " ")


def _access(before: str, label: str, after: str) -> Access:
    """Guess from the nearest telling word, such as "output" or "load". The default is "read"."""
    path, rest = re.split(r"""(?=[\s"',;)]|$)""", after, maxsplit=1)
    if _COPY.search(re.split(r"[;&|]", before)[-1]):
        return "write" if _END_OF_COMMAND.match(rest) else "read"
    if re.match(r"""["'],\s*(?:mode\s*=\s*)?["'][wa]b?["']|.*\.upload_from_""", rest):
        return "write"
    # In `result = train(URL)` the result is not the address, as it is in `out = Path(URL)`.
    if (call := _CALL.search(label)) and not _WRAPPER_CALL.search(call[1]):
        label = call[0]
    # On a command line only the last option is about this address, unless it has its value.
    option = re.split(r"\s(?=--?\w)", label)[-1]
    words = [] if _OPTION_WITH_VALUE.fullmatch(option) else _LABEL.findall(option)[-4:]
    for word in reversed(words):
        if _INPUT.search(word):
            return "restore" if _WEIGHTS.search(word + path) else "read"
        if _OUTPUT.search(word):
            return "write"
        if "data" in word.lower():
            return "read"
    if _WEIGHTS.search(" ".join((*words, path))):
        return "restore"
    return "write" if _OUTPUT.search(path) else "read"


def _expanded(written: str, lookup: Lookup, within: tuple[str, ...] = ()) -> str:
    """Expand variables as a shell, an f-string or a config library would. Unknown ones stay."""

    def value(found: re.Match[str]) -> str:
        expression, _, default = found[0].strip("${}").partition(":-")
        quoted = re.findall(r"""["']([^"']*)["']""", expression)
        # As in `args.bucket`, `os.environ["BUCKET"]` and `oc.env:BUCKET,default`.
        names = quoted or re.split(r"[.:]", expression)[-1].split(",")
        # In BUCKET=${BUCKET:-mine} the inner one is not set.
        name = names[0].strip()
        known = (name not in within and lookup(name)) or default or "".join(names[1:2]).strip()
        return _expanded(known, lookup, (*within, name)) if known and len(within) < 3 else found[0]

    return re.sub(_VARIABLE, value, written)


def assigned(name: str, text: str, *, python: bool = False) -> str | None:
    """The last value that the text gives a variable, an option or a key of this name."""
    word = "[-_]".join(map(re.escape, re.split("[-_]", name)))
    pattern = (
        rf"""(?i)(?<![-\w${{]){word}["']?(?:[ \t]*:[ \t]*str)?[ \t]*[:=][ \t]*"""
        r"""(?:(os\.\w+(?:\.get)?[(\[][^{}\n)\]]{1,150})|"""
        rf"""f?["']([^"'\n]{{1,300}})["']|({_NAME})[ \t]*(?=$|[;\s]))"""
        rf"""|--{word}(?:[= ]["']?({_NAME})|["'][^)]{{0,200}}?default\s*=\s*["']([^"'\n]+))"""
    )
    # In Python, a value without quotes is an expression.
    found = re.findall(pattern, text, re.MULTILINE)
    values = [
        f"{{{lookup}}}" if lookup else quoted or bare * (not python) or "".join(rest)
        for lookup, quoted, bare, *rest in found
    ]
    return next(filter(None, reversed(values)), None)
