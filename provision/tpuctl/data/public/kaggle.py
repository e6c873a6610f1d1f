"""Downloads the files of a Kaggle competition or dataset, with the user's own key."""

import base64
import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import urljoin, urlsplit

import requests

from tpuctl import errors, units
from tpuctl.config import input_limits
from tpuctl.config.text import decode_text

SCHEME = "kaggle:"
ADDRESS = "https://www.kaggle.com"
KEY_FILE = "kaggle.json"

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_TOKEN_FILES = ("access_token", "access_token.txt")
_TIMEOUT = 60
_HOW_TO_GET_A_KEY = (
    f"Create a key at {ADDRESS}/settings, under API. Save a token as ~/.kaggle/access_token, or "
    f"export it as KAGGLE_API_TOKEN. An older key goes in ~/.kaggle/{KEY_FILE}, or in "
    "KAGGLE_USERNAME and KAGGLE_KEY."
)


def check(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise errors.BadInput(
            f"{SCHEME}{name} is not a valid Kaggle name.",
            cause="Use the end of the page's URL: COMPETITION, or OWNER/DATASET.",
            remedy=f"Write it like {SCHEME}digit-recognizer.",
        )


def fetch(
    name: str,
    *,
    cache: Path,
    environment: Mapping[str, str],
    on_progress: Callable[[str], None],
    address: str = ADDRESS,
) -> Path:
    """Return a folder under `cache` with its files. Kaggle is asked only the first time."""
    check(name)
    folder = cache / "kaggle" / ("datasets" if "/" in name else "competitions") / name
    if folder.is_dir():
        return folder
    key = authorization(environment)
    # Public datasets need no key.
    if not key and "/" not in name:
        raise _access_error(name, 401, has_key=False)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        archive, draft = Path(scratch, "archive.zip"), Path(scratch, "files")
        _download(name, key, address, archive, on_progress)
        on_progress(f"unpacking {name}")
        _unpack(name, archive, draft)
        try:
            draft.rename(folder)
        except OSError:
            # Another process got there first.
            if not folder.is_dir():
                raise
    return folder


def authorization(environment: Mapping[str, str]) -> str | None:
    """The header's value. Variables come before files, and a token before a name and key."""
    home, chosen = (
        Path(environment.get("HOME") or Path.home()),
        environment.get("KAGGLE_CONFIG_DIR"),
    )
    folders = [Path(chosen)] if chosen else [home / ".kaggle", home / ".config/kaggle"]
    if token := environment.get("KAGGLE_API_TOKEN", "").strip():
        # Kaggle's own client takes a path here too.
        is_file = os.path.isfile(token)  # noqa: PTH113 (a token can be too long for Path.is_file)
        return _bearer(
            _read_key_file(Path(token)).strip() if is_file else token, "KAGGLE_API_TOKEN"
        )
    pair = [environment.get(f"KAGGLE_{part}", "").strip() for part in ("USERNAME", "KEY")]
    if all(pair):
        return _basic(*pair)
    # Kaggle's client looks for a token in ~/.kaggle whatever KAGGLE_CONFIG_DIR says.
    for folder in [*folders, home / ".kaggle"]:
        for file in (folder / name for name in _TOKEN_FILES):
            if file.is_file() and (token := _read_key_file(file).strip()):
                return _bearer(token, str(file))
        if folder in folders and (file := folder / KEY_FILE).is_file():
            try:
                saved = json.loads(_read_key_file(file))
                pair = [saved["username"].strip(), saved["key"].strip()]
                if not all(re.fullmatch(r"[!-~]+", part) for part in pair):
                    raise _invalid_key(
                        file, "Its username or key is empty, or has invalid characters."
                    )
                return _basic(*pair)
            except (ValueError, KeyError, TypeError, AttributeError):
                # The original error carries the file's text.
                raise _invalid_key(file, "It should be JSON, with a username and a key.") from None
    return None


def _read_key_file(file: Path) -> str:
    try:
        return decode_text(input_limits.SETTINGS.read(file))
    except OSError as error:
        raise _invalid_key(file, f"{error.strerror}.") from error
    except ValueError:
        raise _invalid_key(file, "It is not text in UTF-8 or UTF-16.") from None


def _bearer(token: str, origin: str) -> str:
    if not re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII):
        raise _invalid_key(origin, "The token has spaces, quotes or other invalid characters.")
    return f"Bearer {token}"


def _basic(username: str, key: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{key}".encode()).decode()


def _invalid_key(origin: Path | str, cause: str) -> errors.NoCredentials:
    return errors.NoCredentials(f"Cannot use {origin}.", cause=cause, remedy=_HOW_TO_GET_A_KEY)


def _download(
    name: str, key: str | None, address: str, archive: Path, on_progress: Callable[[str], None]
) -> None:
    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        # Kaggle redirects to a storage service, which must not get the key.
        if key and urlsplit(str(request.url))[:2] == urlsplit(address)[:2]:
            request.headers["Authorization"] = key
        return request

    route = "datasets/download" if "/" in name else "competitions/data/download-all"
    url = f"{address}/api/v1/{route}/{name}"
    on_progress(f"downloading {name} from Kaggle")
    try:
        for _ in range(6):
            with requests.get(
                url, auth=sign, stream=True, allow_redirects=False, timeout=_TIMEOUT
            ) as reply:
                if reply.status_code == 200:
                    return _save(name, reply, archive, on_progress)
                if not reply.is_redirect:
                    raise _access_error(name, reply.status_code, has_key=bool(key))
                url = urljoin(url, reply.headers["location"])
            if urlsplit(url).path.endswith("/rules"):
                raise _access_error(name, 403, has_key=bool(key))
            if urlsplit(url).scheme not in ("https", urlsplit(address).scheme):
                raise _failed(name, "Kaggle redirected to a URL without TLS.")
    except requests.RequestException as error:
        # Not chained: it would show the signed address.
        cause = f"The connection failed or was interrupted ({type(error).__name__})."
        raise _failed(name, cause) from None
    raise _failed(name, "Kaggle kept redirecting.")


def _save(
    name: str, reply: requests.Response, archive: Path, on_progress: Callable[[str], None]
) -> None:
    done, reported = 0, 0
    with archive.open("wb") as file:
        for piece in reply.iter_content(1 << 20):
            done += file.write(piece)
            if done > reported * 1.2 + 10**7:
                on_progress(f"downloading {name} from Kaggle: {units.size(reported := done)}")


def _unpack(name: str, archive: Path, into: Path) -> None:
    """Only plain files are made, so that no link can lead a later file out of the folder."""
    try:
        with zipfile.ZipFile(archive) as packed:
            members = [member for member in packed.infolist() if not member.is_dir()]
            needed, free = sum(m.file_size for m in members), shutil.disk_usage(archive).free
            if needed > free:
                cause = (
                    f"Unpacking needs {units.size(needed)}, but only {units.size(free)} is free."
                )
                raise _failed(name, cause, "Free up space, or set TPUCTL_HOME to a larger disk.")
            into.mkdir()
            for member in members:
                path = PurePosixPath(member.filename.replace("\\", "/"))
                if path.is_absolute() or ".." in path.parts or not path.parts:
                    cause = f"The archive has a path that leads outside it: {member.filename!r}."
                    raise _failed(name, cause, "Do not use this dataset.")
                (into / path).parent.mkdir(parents=True, exist_ok=True)
                with packed.open(member) as source, (into / path).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise _failed(name, f"The download is not a complete zip archive: {error}.") from error


def _access_error(name: str, status: int, *, has_key: bool) -> errors.TpuctlError:
    problem = f"Kaggle does not let you download {name}."
    if status == 401 or (status == 403 and not has_key):
        cause = "Your Kaggle key was rejected." if has_key else "No Kaggle key was found."
        return errors.NoCredentials(problem, cause=cause, remedy=_HOW_TO_GET_A_KEY)
    if status == 403 and "/" not in name:
        return errors.PermissionDenied(
            problem,
            cause="Most likely you have not accepted the competition's rules.",
            remedy=f"Accept them at {ADDRESS}/competitions/{name}/rules, and try again.",
        )
    if status in (403, 404):
        return errors.BadInput(
            problem,
            cause="It does not exist, or it is private.",
            remedy=f"Write a competition as {SCHEME}NAME, and a dataset as {SCHEME}OWNER/NAME.",
        )
    return _failed(name, f"Kaggle returned HTTP {status}.")


def _failed(name: str, cause: str, remedy: str = "Try again later.") -> errors.TpuctlError:
    return errors.TpuctlError(f"Could not get {name} from Kaggle.", cause=cause, remedy=remedy)
