"""The URLs of Google's APIs. gcloud's endpoint override variables apply, also on the hosts."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

_MAIN = ("tpu", "compute", "storage")
_OTHERS = (
    "cloudbilling",
    "cloudresourcemanager",
    "iam",
    "iamcredentials",
    "serviceusage",
    "oslogin",
    "secretmanager",
)


@dataclass(frozen=True)
class Endpoints:
    """Where the paths of each API's schema start. None means that it must not be called."""

    tpu: str
    compute: str
    storage: str
    cloudbilling: str | None = None
    cloudresourcemanager: str | None = None
    iam: str | None = None
    iamcredentials: str | None = None
    serviceusage: str | None = None
    oslogin: str | None = None
    secretmanager: str | None = None

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Endpoints":
        def origin(api: str) -> str:
            override = environment.get(override_variable(api))
            url = urlsplit(override or f"https://{api}.googleapis.com")
            if url.scheme not in ("http", "https") or not url.netloc:
                raise ValueError(f"The {api} endpoint override {override!r} is not a URL.")
            # Behind a gateway, an API may be known by a prefix.
            prefix = url.path.rstrip("/").removesuffix("/v1") if api in _OTHERS else ""
            return f"{url.scheme}://{url.netloc}{prefix}"

        # Whoever moved the main APIs is not talking to Google, and their token must not go there.
        moved = any(origin(api) != f"https://{api}.googleapis.com" for api in _MAIN)
        others = (api for api in _OTHERS if not moved or environment.get(override_variable(api)))
        return cls(**{api: origin(api) for api in (*_MAIN, *others)})


def override_variable(api: str) -> str:
    return f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}"
