"""Tells the user of the credentials among a job's files: those left out, and those in its code."""

from collections.abc import Collection, Sequence

from tpuctl.jobspec.bundle import Bundle
from tpuctl.protocol import credentials

_SHOWN = 12
_TEXT_SUFFIXES = (".py", ".ipynb", ".sh", ".yaml", ".yml", ".toml", ".json", ".cfg", ".ini", ".gin")
# A shorter value, such as a database's default password, turns up in code by chance.
_SHORTEST = 16


def left_out(names: Sequence[str]) -> str:
    return (
        f"Left out because they hold credentials: {_some(names)}. To give the job a key or token, "
        "export it and pass --secret NAME."
    )


def warnings(bundle: Bundle, values: Collection[str]) -> list[str]:
    """`values` are the run's secrets."""
    found = [f"{left_out(bundle.withheld)} To ship such a file, put !PATH in .tpuctlignore."]
    known = [value for value in values if len(value) >= _SHORTEST]

    def quotes_secret(name: str) -> bool:
        text = bundle.head(name, credentials.MAX_BYTES).decode(errors="replace")
        return any(value in text for value in known) or credentials.quotes_token(text)

    quoting = [n for n in bundle.members if n.endswith(_TEXT_SUFFIXES) and quotes_secret(n)]
    return found * bool(bundle.withheld) + [
        f"A token is written in {_some(quoting)}, and goes to the bucket with the code. Read it "
        "from os.environ instead, and pass --secret NAME."
    ] * bool(quoting)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _SHOWN
    return ", ".join(names[:_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
