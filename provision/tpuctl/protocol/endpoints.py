"""Where Google's APIs are. gcloud's override variables move them, on laptops and hosts alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Endpoints:
    """Scheme and host of each API, without a path."""

    tpu: str
    compute: str
    storage: str

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Endpoints":
        def origin(api: str) -> str:
            override = environment.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}")
            url = urlsplit(override or f"https://{api}.googleapis.com")
            if url.scheme not in ("http", "https") or not url.netloc:
                raise ValueError(f"The {api} endpoint override {override!r} is not a URL.")
            return f"{url.scheme}://{url.netloc}"

        return cls(origin("tpu"), origin("compute"), origin("storage"))
