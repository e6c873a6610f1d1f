"""Finds credentials: a given token, Application Default Credentials, or gcloud's login."""

import base64
import contextlib
import datetime
import json
import shutil
import subprocess
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google.auth
from google.auth import compute_engine
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError, RefreshError
from google.auth.transport.requests import Request

from tpuctl.cloud.calls import TIMEOUT, Caller
from tpuctl.cloud.errors import LOG_IN
from tpuctl.cloud.values import SCOPE
from tpuctl.errors import NoCredentials
from tpuctl.protocol.clock import Clock
from tpuctl.settings import Settings

_PRODUCT_NAME = Path("/sys/class/dmi/id/product_name")


@dataclass(frozen=True)
class Login:
    credentials: Any
    account: str | None
    """Its email address, which a bare token does not reveal."""
    project: str | None = None


class Token(Credentials):  # type: ignore[misc]
    """Credentials from a function, which is asked again when Google refuses its answer."""

    def __init__(self, fetch: Callable[[], str]) -> None:
        super().__init__()
        self._fetch = fetch

    def refresh(self, request: object) -> None:
        self.token = self._fetch()
        now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
        self.expiry = now + datetime.timedelta(minutes=10)


def log_in(settings: Settings, clock: Clock) -> Login:
    account = settings.gcloud("core", "account")
    if token := settings.environment.get("CLOUDSDK_AUTH_ACCESS_TOKEN", "").strip():
        return Login(Token(lambda: token), account)
    named = settings.environment.get("GOOGLE_APPLICATION_CREDENTIALS")
    default = settings.gcloud_folder / "application_default_credentials.json"
    if named or default.exists():
        return _refreshed(*_load(Path(named or default)), account, clock)
    if _on_google_cloud(settings):
        return _refreshed(compute_engine.Credentials(), None, None, clock)
    gcloud = shutil.which("gcloud", path=settings.environment.get("PATH"))
    if account and gcloud:
        return Login(Token(lambda: _ask_gcloud(gcloud, settings)), account)
    raise NoCredentials(
        "You are not logged in to Google Cloud.",
        cause="There is no access token, no Application Default Credentials and no gcloud login.",
        remedy=LOG_IN + " To try tpuctl without an account, run `tpuctl demo`.",
    )


def _load(path: Path) -> tuple[Any, str | None]:
    try:
        # Its warning is about files from strangers. This one is the user's own.
        with warnings.catch_warnings(action="ignore"):
            credentials, project = google.auth.load_credentials_from_file(
                str(path), default_scopes=[SCOPE]
            )
    except (GoogleAuthError, OSError, ValueError, AttributeError) as error:
        raise NoCredentials(
            f"Cannot use the credentials in {path}.",
            cause=str(error.args[0] if isinstance(error, GoogleAuthError) else error),
            remedy=LOG_IN + " If GOOGLE_APPLICATION_CREDENTIALS is set, mend or unset it.",
        ) from error
    return credentials, project


def _refreshed(credentials: Any, project: str | None, account: str | None, clock: Clock) -> Login:
    """The first call needs a token anyway, and getting one reveals whose it is."""
    transport = Request()

    def request(*arguments: Any, **options: Any) -> Any:
        return transport(*arguments, **{**options, "timeout": TIMEOUT})

    request.session = transport.session  # type: ignore[attr-defined]
    Caller("storage", "", "", clock)("log in to Google", lambda: credentials.refresh(request))
    email = getattr(credentials, "service_account_email", None)
    if not email and (id_token := getattr(credentials, "id_token", None)):
        with contextlib.suppress(ValueError, IndexError):
            email = json.loads(base64.urlsafe_b64decode(id_token.split(".")[1] + "==")).get("email")
    return Login(credentials, email or account, project)


def _on_google_cloud(settings: Settings) -> bool:
    """Decided without probing the metadata address, which takes seconds to fail on a laptop."""
    if settings.environment.get("NO_GCE_CHECK", "").lower() == "true":
        return False
    if settings.environment.get("GCE_METADATA_HOST"):
        return True
    try:
        return _PRODUCT_NAME.read_text().startswith("Google Compute Engine")
    except OSError:
        return False


def _ask_gcloud(gcloud: str, settings: Settings) -> str:
    try:
        answer = subprocess.run(
            [gcloud, "auth", "print-access-token", "--quiet"],
            env=settings.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RefreshError(f"gcloud did not answer ({error})") from error
    if answer.returncode:
        raise RefreshError(answer.stderr.strip().partition("\n")[0])
    return answer.stdout.strip()
