"""Reads a run's secrets from Secret Manager, and keeps their values out of its log."""

import base64
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from urllib.parse import quote

from tpuctl.agent.gcp.http import Api, Unreachable
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.endpoints import Endpoints, override_variable

MASK = b"***"
SHORTEST = 4
"""Masking anything shorter, such as the braces of a JSON key file, would shred the log."""

_GRANT_SECONDS, _OUTAGE_SECONDS, _LONGEST_PAUSE = 480.0, 1800.0, 10


class SecretError(Exception):
    """Its text is for the user, and holds no value."""


def fetch(
    api: Api,
    endpoints: Endpoints,
    versions: Mapping[str, str],
    clock: Clock,
    cancelled: Callable[[], bool],
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, str]:
    """Each variable's value. `say` is told once for each that has to be waited for."""
    began = clock.time()

    def read(variable: str, version: str) -> str:
        if endpoints.secretmanager is None:
            raise SecretError(
                f"cannot read the secret for {variable}: Secret Manager has no endpoint here. "
                f"Set {override_variable('secretmanager')} and make the cluster again"
            )
        url, tries = f"{endpoints.secretmanager}/v1/{version}:access", 0
        while True:
            try:
                return _as_variable(variable, _payload(api.call("GET", url).body))
            except Unreachable as error:
                patience = {400: 0.0, 404: 0.0, 403: _GRANT_SECONDS}.get(error.status)
                if clock.time() - began >= (_OUTAGE_SECONDS if patience is None else patience):
                    raise SecretError(_explain(variable, version, error)) from error
                if not tries:
                    why = "a new grant can take minutes" if error.status == 403 else error
                    say(f"waiting for the secret for {variable}: {why}")
            tries += 1
            for _ in range(min(tries, _LONGEST_PAUSE)):
                if cancelled():
                    raise SecretError(f"stopped while waiting for the secret for {variable}")
                clock.sleep(1.0)

    return {variable: read(variable, version) for variable, version in versions.items()}


def _payload(body: bytes) -> bytes:
    try:
        payload = json.loads(body)["payload"]
        data = base64.urlsafe_b64decode(payload.get("data", ""))
        if "dataCrc32c" not in payload or int(payload["dataCrc32c"]) == _crc32c(data):
            return data
    except (ValueError, KeyError, TypeError, AttributeError):
        # Not passed on, since a parser's error can quote what it was given.
        pass
    raise Unreachable("the answer was damaged")


def _as_variable(variable: str, data: bytes) -> str:
    if b"\0" in data:
        raise SecretError(
            f"the secret for {variable} has a zero byte, which no environment variable can hold. "
            "Store it in base64"
        )
    return data.decode(errors="surrogateescape")


def _explain(variable: str, version: str, error: Unreachable) -> str:
    _, project, _, secret, *_ = version.split("/")
    remedy = "Run the job again"
    if error.status == 403:
        remedy = (
            f"Run `gcloud secrets add-iam-policy-binding {secret} --project {project} --role "
            "roles/secretmanager.secretAccessor --member serviceAccount:ACCOUNT` for the hosts"
        )
    elif error.status in (400, 404):
        remedy = "Its version is disabled or gone. Run the job again, to use the present one"
    # Google's words come last, as the report of a failure is cut to a length.
    return f"cannot read the secret for {variable}. {remedy} ({error})"


def _crc32c(data: bytes) -> int:
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


@functools.cache
def _crc_table() -> tuple[int, ...]:
    entries = list(range(256))
    for _ in range(8):
        entries = [(entry >> 1) ^ (0x82F63B78 if entry & 1 else 0) for entry in entries]
    return tuple(entries)


class Redactor:
    """Masks values in one stream. What comes out does not depend on how the reads were cut."""

    def __init__(self, values: Iterable[str]) -> None:
        if isinstance(values, Mapping):
            # Or what `fetch` returns would have its names masked, and not its values.
            values = values.values()
        self._patterns = {pattern for value in values for pattern in spellings(value)}
        self._tail = b""
        self._masked = 0
        """How much of the tail a mask that has gone out already stands for."""

    def feed(self, data: bytes) -> bytes:
        """Holds back only an ending that more output could make into a value."""
        text = self._tail + data
        return self._release(
            text, min((_begun(p, text) for p in self._patterns), default=len(text))
        )

    def flush(self) -> bytes:
        return self._release(self._tail, len(self._tail))

    def _release(self, text: bytes, cut: int) -> bytes:
        # A search for each is many times faster than one regular expression for all.
        spans = sorted((at, at + len(p)) for p in self._patterns for at in occurrences(p, text))
        pieces, done = list[bytes](), self._masked
        for start, end in spans:
            if start > cut:
                break
            # Values that overlap share a mask, so that no part of either shows.
            if start >= done:
                pieces += (text[done:start], MASK)
            done = max(done, end)
        pieces.append(text[done:cut])
        self._tail, self._masked = text[cut:], max(done - cut, 0)
        return b"".join(pieces)


def spellings(value: str) -> Iterator[bytes]:
    """A value and each of its lines: as they are, and as a printed dict, JSON or a URL has them."""
    for part in {value.strip(), *(line.strip() for line in value.splitlines())}:
        if len(part) >= SHORTEST:
            in_url = quote(part, safe="", errors="surrogateescape")
            for spelling in (part, repr(part)[1:-1], json.dumps(part)[1:-1], in_url):
                yield spelling.encode(errors="surrogateescape")


def occurrences(pattern: bytes, text: bytes, start: int = 0) -> Iterator[int]:
    while (start := text.find(pattern, start)) >= 0:
        yield start
        start += 1


def _begun(pattern: bytes, text: bytes) -> int:
    """Where the text's longest ending that is an unfinished pattern starts; else its length."""
    view, size = memoryview(text), len(text)
    for head, reach in ((pattern[:SHORTEST], len(pattern)), (pattern[:1], SHORTEST)):
        for at in occurrences(head, text, max(size - reach + 1, 0)):
            if pattern.startswith(view[at:]):
                return at
    return size
