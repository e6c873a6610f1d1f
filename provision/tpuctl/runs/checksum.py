"""The checksum of a local file, to compare with that of an object."""

import base64
from pathlib import Path

import google_crc32c


def crc32c(path: Path) -> str:
    """In base64, as Cloud Storage reports it."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = google_crc32c.extend(crc, block)
    return base64.b64encode(crc.to_bytes(4)).decode()
