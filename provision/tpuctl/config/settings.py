"""Where settings come from: a flag, TPUCTL_*, tpuctl.toml, then gcloud's variables and files."""

import configparser
import difflib
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

import platformdirs

from tpuctl.config.input_limits import SETTINGS, parse_toml
from tpuctl.errors import BadInput
from tpuctl.protocol.endpoints import Endpoints
from tpuctl.units import parse_duration

if TYPE_CHECKING:
    from requests.adapters import BaseAdapter

PROJECT_FILE = "tpuctl.toml"

Kind = Literal["text", "switch", "list", "table", "length", "limit", "money"]

# Every command checks the files that hold these, and most never load the code of `up`.
UP_OPTIONS: Mapping[str, Kind] = {
    **dict.fromkeys(("name", "size", "region", "bucket", "notify", "reservation", "api"), "text"),
    **dict.fromkeys(("topology", "runtime_version", "machine_type", "pip_index_url"), "text"),
    **dict.fromkeys(("network", "subnetwork", "service_account", "framework"), "text"),
    **dict.fromkeys(("spot", "preemptible", "reserved", "flex_start", "queue", "paid"), "switch"),
    **dict.fromkeys(("exact_zone", "tpu_only", "vm_only", "allow_egress", "detach"), "switch"),
    **dict.fromkeys(("internal_ips", "shielded_secure_boot", "on_demand"), "switch"),
    **dict.fromkeys(("zone", "data_disk", "tags"), "list"),
    **dict.fromkeys(("labels", "metadata"), "table"),
    **dict.fromkeys(("boot_timeout", "max_run_duration", "wait"), "length"),
    **dict.fromkeys(("idle", "ttl"), "limit"),
    "budget": "money",
}
SWITCH_WORDS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}

_FILE_OPTIONS: Mapping[str, Kind | None] = {
    **UP_OPTIONS,
    "project": "text",
    "impersonate_service_account": "list",
    "grant": None,
}
_SYNONYMS = {"accelerators": "size", "accelerator_type": "size", "use_spot": "spot"}
_TAKES: Mapping[Kind, str] = {
    "text": "one piece of text",
    "switch": "true or false",
    "list": "text, or a list of it",
    "table": "keys, each with one value",
    "length": "a length of time with its unit, such as 30m or 2h",
    "limit": "a length of time with its unit, such as 30m or 2h, or off",
    "money": "US dollars above zero, such as 50, or off",
}

NO_BREAK = "\N{NO-BREAK SPACE}"
RETYPE = "It has no-break spaces, as text copied from a web page does. Retype them."
UNFENCE = "Remove the ``` lines that were copied with it."


@dataclass(frozen=True)
class Settings:
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    folder: Path = field(default_factory=Path.cwd)
    """Where tpuctl.toml is looked for, and what relative paths start from."""
    http_adapter: "BaseAdapter | None" = None
    """Carries the requests to Google's APIs, in place of the network."""

    @property
    def home(self) -> Path:
        """Holds all local state. Everything in it but saved logs can be made again."""
        home = self._variable("TPUCTL_HOME")
        return expand_home(home).absolute() if home else platformdirs.user_data_path("tpuctl")

    @property
    def wants_simulator(self) -> bool:
        # Anything but a clear no, since a misread yes would spend real money.
        return self._variable("TPUCTL_SIM").lower() not in ("", "0", "false", "no", "off")

    @property
    def simulated(self) -> bool:
        """Whether the endpoints are the simulator's. It only marks the output."""
        return self.environment.get("TPUCTL_REHEARSAL") == "1"

    @property
    def on_loopback(self) -> bool:
        """A guess that the hosts are simulated: only the endpoints may have been set."""
        host = urlsplit(self.endpoints.storage).hostname
        return self.simulated or host in ("127.0.0.1", "localhost", "::1")

    @property
    def endpoints(self) -> Endpoints:
        try:
            return Endpoints.from_environment(self.environment)
        except ValueError as error:
            raise BadInput(
                "Cannot tell where Google's APIs are.",
                cause=str(error),
                remedy="Unset the CLOUDSDK_API_ENDPOINT_OVERRIDES_* variable, or make it a URL.",
            ) from error

    @property
    def project(self) -> str | None:
        own = self.option("project")
        return (
            (str(own) if own else None)
            or self._variable("CLOUDSDK_CORE_PROJECT")
            or self._variable("GOOGLE_CLOUD_PROJECT")
            or self.gcloud("core", "project")
        )

    def option(self, name: str) -> object:
        """An option from its TPUCTL_* variable, else from tpuctl.toml, else None."""
        return self._variable(f"TPUCTL_{name.upper()}") or self.project_file.get(name)

    def gcloud(self, section: str, key: str) -> str | None:
        """One of gcloud's properties, read without starting gcloud."""
        variable = f"CLOUDSDK_{section}_{key}".upper()
        return (
            self._variable(variable)
            or self._gcloud_file.get(section, key, fallback="").strip("\"'")
            or None
        )

    @property
    def gcloud_folder(self) -> Path:
        return expand_home(self._variable("CLOUDSDK_CONFIG") or "~/.config/gcloud")

    @cached_property
    def project_file(self) -> dict[str, object]:
        """The nearest tpuctl.toml at or above the folder. Dashes in keys become underscores."""
        folder = self.folder.absolute()
        candidates = (parent / PROJECT_FILE for parent in (folder, *folder.parents))
        path = next((path for path in candidates if path.is_file()), None)
        return _read_options(path) if path else {}

    def _variable(self, name: str) -> str:
        # Sourcing a file that was saved on Windows leaves a carriage return on every value.
        return self.environment.get(name, "").strip()

    @cached_property
    def _gcloud_file(self) -> configparser.ConfigParser:
        parser = configparser.ConfigParser(
            interpolation=None, strict=False, inline_comment_prefixes="#"
        )
        pointer = self.gcloud_folder / "active_config"
        try:
            name = self._variable("CLOUDSDK_ACTIVE_CONFIG_NAME") or (
                decode_text(SETTINGS.read(pointer)).strip() if pointer.exists() else ""
            )
            file = self.gcloud_folder / "configurations" / f"config_{name or 'default'}"
            if file.exists():
                parser.read_string(decode_text(SETTINGS.read(file)), str(file))
        except (OSError, ValueError, configparser.Error) as error:
            raise BadInput(
                f"Cannot read gcloud's configuration in {self.gcloud_folder}.",
                cause=f"{error}",
                remedy="Fix the file, or point CLOUDSDK_CONFIG at another folder.",
            ) from error
        return parser


def _read_options(path: Path) -> dict[str, object]:
    def wrong(cause: str, remedy: str, key: str | None = None) -> BadInput:
        start = rf"""(?m)^[ \t\[]*["']?{re.escape(key or "")}["']?[ \t]*[=.\]]"""
        found = None if key is None else re.search(start, text)
        line = f", line {len(text[: found.end()].splitlines())}" if found else ""
        return BadInput(f"Cannot read {path}{line}.", cause=cause, remedy=remedy)

    try:
        text = decode_text(SETTINGS.read(path))
        table = parse_toml(text)
    except (OSError, UnicodeError) as error:
        raise wrong(f"{error}.", "Make it a readable UTF-8 text file.") from error
    except ValueError as error:
        remedy = 'Write one option a line, with text in straight quotes: size = "v2-8"'
        remedy = UNFENCE if text.lstrip().startswith("```") else remedy
        raise wrong(f"{error}.", RETYPE if NO_BREAK in text else remedy) from error
    options: dict[str, object] = {}
    for key, value in table.items():
        name = _SYNONYMS.get(_as_key(key), _as_key(key))
        value = value.strip() if isinstance(value, str) else value
        if name in options:
            raise wrong(f"It sets {name} twice.", "Keep one.", key)
        if value == {} and name != "grant":
            continue
        if name not in _FILE_OPTIONS:
            close = nearest(name, _FILE_OPTIONS)
            remedy = "Its keys are the options of `tpuctl up`, without their dashes in front."
            cause = f"There is no option {key!r}."
            if isinstance(value, dict):
                cause, remedy = f"It has a table, [{key}].", "Put its options at the top level."
                close = nearest(name, ("grant", "labels", "metadata"))
            raise wrong(cause, f"Did you mean {close!r}?" if close else remedy, key)
        if (kind := _FILE_OPTIONS[name]) and (takes := misfit(kind, value)):
            raise wrong(f"{key} cannot be {value!r}.", f"It takes {takes}.", key)
        inside = value if isinstance(value, dict) and kind == "table" else ()
        # Or a ttl written at the file's end would quietly become a label.
        for stray in (inner for inner in inside if _as_key(inner) in _FILE_OPTIONS):
            remedy = f'Move it above [{key}]. If it is meant there, write {key} = "{stray}=..."'
            raise wrong(f"The option {stray} is inside the table {key}.", remedy, stray)
        options[name] = value
    return options


def _as_key(key: str) -> str:
    return key.lower().replace("-", "_")


def misfit(kind: Kind, value: object) -> str | None:
    """What an option of this kind takes, if the value is not that."""
    word = str(value).strip().lower()
    if kind in ("limit", "money") and (value is False or word in ("off", "none", "never")):
        return None
    if kind == "switch":
        fits = word in SWITCH_WORDS
    elif kind == "money":
        fits = bool(re.fullmatch(r"\$?(?=.*[1-9])(\d{1,12}(\.\d*)?|\.\d+)", word))
    elif kind in ("length", "limit"):
        try:
            fits = parse_duration(word, "") > 0
        except BadInput:
            fits = False
    elif kind == "table" and isinstance(value, dict):
        fits = not any(isinstance(item, dict | list) for item in value.values())
    else:
        items = value if isinstance(value, list) and kind != "text" else [value]
        fits = all(type(item) in (str, int) for item in items)
    return None if fits else _TAKES[kind]


def nearest(key: str, known: Collection[str]) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), known, n=1)), None)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """A short file as editors save it: UTF-8, -16 or -32, marked or not, with any line ends.

    No code page is guessed: a line or two is too little to go by, and may hold a password.
    """
    # Late, for the commands that reach no server.
    from requests.utils import guess_json_utf

    text = data.decode(guess_json_utf(data) or "utf-8", errors)  # type: ignore[no-untyped-call]
    return re.sub(r"\r*\n|\r", "\n", text)


def expand_home(path: str | Path) -> Path:
    """Leaves ~name as it is if there is no such user, as a shell does."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)
