"""The part of Secret Manager's filter language that concerns names and labels."""

import re
from collections.abc import Callable

from tpuctl.sim.core.call import Json
from tpuctl.sim.core.errors import ApiError, not_simulated

_TERM = re.compile(r'(name|labels\.[\w-]+)([:=])(?:"([^"]*)"|([\w*/-]+))')
_ELSEWHERE = re.compile(r"[()<>]|!=|\bNOT\b|(^|\s)-|_time|replication|rotation|topics|annotations")


def parse(text: str) -> Callable[[Json], bool]:
    """As everywhere at Google, OR binds more tightly than AND, which a space also means."""
    if _ELSEWHERE.search(_TERM.sub("term", text)):
        raise not_simulated("filters on more than names and labels, joined by AND and OR")
    tight = re.sub(r"\s+OR\s+", "|", re.sub(r"\s*([:=])\s*", r"\1", text.strip()))
    clauses = [
        [_term(term, text) for term in clause.split("|")]
        for clause in (re.split(r"\s+(?:AND\s+)?", tight) if tight else ())
    ]
    return lambda body: all(any(term(body) for term in clause) for clause in clauses)


def _term(term: str, whole: str) -> Callable[[Json], bool]:
    found = _TERM.fullmatch(term)
    if found is None:
        raise ApiError(400, f"Invalid filter: '{whole}'.")
    field, operator, wanted = found[1], found[2], found[3] or found[4] or ""

    def holds(body: Json) -> bool:
        labels = body.get("labels", {})
        value = body["name"] if field == "name" else labels.get(field.removeprefix("labels."))
        if value is None or operator == "=":
            return bool(value == wanted)
        # A colon matches a part, so `labels.owner:al` also finds alice's.
        return wanted == "*" or wanted.lower() in value.lower()

    return holds
