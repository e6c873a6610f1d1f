"""Keeps the credentials among a job's files out of the bucket, and tells the user of them."""

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from tpuctl.jobspec.bundle.pack import Bundle, Member
from tpuctl.jobspec.job import Job
from tpuctl.protocol.secrets import code_tokens, credentials

_SHOWN = 12
_CODE = re.compile(r"(?:\.(?:py|ipynb|sh|bash|ya?ml|toml|cfg|conf|ini|gin)|requirements.*\.txt)\Z")
_CODE_BYTES = 4 << 20
# A shorter value, such as a database's default password, turns up in code by chance.
_SHORTEST = 16


def left_out(names: Sequence[str]) -> str:
    return (
        f"Left out because they hold credentials: {_some(names)}. To give the job a key or token, "
        "export it and pass --secret NAME."
    )


def without_tokens(job: Job, bundle: Bundle, values: Collection[str]) -> tuple[Job, Bundle, str]:
    """With placeholders for the tokens, and the secret that holds them. `values` are the run's."""
    known = [value for value in values if len(value) >= _SHORTEST and "\n" not in value]

    def tokens_in(text: str) -> set[str]:
        return credentials.find_tokens(text) | {value for value in known if value in text}

    in_files = {name: found for name in bundle.members if (found := tokens_in(_text(bundle, name)))}
    in_commands = tokens_in("\n".join((job.command, job.setup, " ".join(job.arguments))))
    # Longest first, since one may be the start of another.
    tokens = sorted(in_commands.union(*in_files.values()), key=lambda token: (-len(token), token))

    def hidden(text: str) -> str:
        for line, token in enumerate(tokens):
            text = text.replace(token, code_tokens.placeholder(line))
        return text

    def member(name: str) -> Member:
        content = hidden(_text(bundle, name)).encode(errors="surrogateescape")
        digest = hashlib.sha256(content).hexdigest()
        return Member(content, digest, len(content), bundle.members[name].mode)

    warnings = list(job.warnings)
    if bundle.withheld:
        warnings += [
            f"{left_out(bundle.withheld)} To ship such a file, put !PATH in .tpuctlignore."
        ]
    if places := [*in_files, *["the command"] * bool(in_commands)]:
        warnings += [
            f"A token is written in {_some(places)}. It travels as a secret, and is masked."
        ]
    job = replace(
        job,
        command=hidden(job.command),
        setup=hidden(job.setup),
        arguments=tuple(map(hidden, job.arguments)),
        warnings=tuple(warnings),
    )
    members = {**bundle.members, **{name: member(name) for name in in_files}}
    return job, replace(bundle, members=members, token_files=tuple(in_files)), "\n".join(tokens)


def _text(bundle: Bundle, name: str) -> str:
    """All of a script or config file, and nothing of any other. A large JSON file is data."""
    most = _CODE_BYTES if _CODE.search(name) else credentials.MAX_BYTES * name.endswith(".json")
    size = bundle.members[name].size
    return bundle.head(name, size).decode(errors="surrogateescape") if 0 < size <= most else ""


def _some(names: Sequence[str]) -> str:
    more = len(names) - _SHOWN
    return ", ".join(names[:_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
