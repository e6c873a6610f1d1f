"""The variables that a host starts with. Nothing of the user's passes unless it is named here."""

from collections.abc import Mapping
from pathlib import Path

from tpuctl.sim.hosts import disk

_LOCALE = ("LANG", "LANGUAGE", "TZ")
_CERTIFICATES = (
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "HTTPLIB2_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_PIP = (
    "PIP_CERT",
    "PIP_DEFAULT_TIMEOUT",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "PIP_INDEX_URL",
    "PIP_NO_INDEX",
    "PIP_PROXY",
    "PIP_RETRIES",
    "PIP_TRUSTED_HOST",
)
_ALLOWED = frozenset((*_LOCALE, *_CERTIFICATES, *_PROXIES, *map(str.upper, _PROXIES), *_PIP))
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


def allowed(user: Mapping[str, str]) -> dict[str, str]:
    return {name: user[name] for name in user if name in _ALLOWED or name.startswith("LC_")}


def host_environment(
    user: Mapping[str, str], endpoints: Mapping[str, str], root: Path, metadata_port: int
) -> dict[str, str]:
    metadata = f"127.0.0.1:{metadata_port}"
    direct = ",".join(
        filter(None, ("127.0.0.1,localhost", user.get("no_proxy") or user.get("NO_PROXY")))
    )
    return {
        **allowed(user),
        **endpoints,
        "PATH": f"{root / disk.SHIMS}:{_SYSTEM_PATH}",
        "HOME": str(root / "home"),
        "TMPDIR": str(root / "tmp"),
        "TPUCTL_ROOT": str(root),
        "TPUCTL_REHEARSAL": "1",
        "GCE_METADATA_HOST": metadata,
        "GCE_METADATA_IP": metadata,
        "GCE_METADATA_ROOT": metadata,
        "no_proxy": direct,
        "NO_PROXY": direct,
        "JAX_PLATFORMS": "cpu",
        "TPU_SKIP_MDS_QUERY": "1",
        # Outside a virtual environment, pip would change the user's own Python.
        "PIP_REQUIRE_VIRTUALENV": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
