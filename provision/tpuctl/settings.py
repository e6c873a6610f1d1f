"""Where settings come from: a flag, TPUCTL_*, tpuctl.toml, then gcloud's variables and files."""

import configparser
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import platformdirs

from tpuctl.errors import BadInput
from tpuctl.protocol.endpoints import Endpoints

PROJECT_FILE = "tpuctl.toml"


@dataclass(frozen=True)
class Settings:
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    folder: Path = field(default_factory=Path.cwd)
    """Where tpuctl.toml is looked for, and what relative paths start from."""

    @property
    def home(self) -> Path:
        """Holds all local state. Everything in it but saved logs can be made again."""
        home = self.environment.get("TPUCTL_HOME")
        return Path(home).expanduser().absolute() if home else platformdirs.user_data_path("tpuctl")

    @property
    def wants_simulator(self) -> bool:
        # Anything but a clear no, since a misread yes would spend real money.
        return self.environment.get("TPUCTL_SIM", "").lower() not in ("", "0", "false", "no", "off")

    @property
    def simulated(self) -> bool:
        """Whether the endpoints are the simulator's. It only marks the output."""
        return self.environment.get("TPUCTL_REHEARSAL") == "1"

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
            or self.environment.get("CLOUDSDK_CORE_PROJECT")
            or self.environment.get("GOOGLE_CLOUD_PROJECT")
            or self.gcloud("core", "project")
        )

    def option(self, name: str) -> object:
        """An option from its TPUCTL_* variable, else from tpuctl.toml, else None."""
        return self.environment.get(f"TPUCTL_{name.upper()}") or self.project_file.get(name)

    def gcloud(self, section: str, key: str) -> str | None:
        """One of gcloud's properties, read without starting gcloud."""
        variable = f"CLOUDSDK_{section}_{key}".upper()
        return self.environment.get(variable) or self._gcloud_file.get(section, key, fallback=None)

    @property
    def gcloud_folder(self) -> Path:
        return Path(self.environment.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")

    @cached_property
    def project_file(self) -> dict[str, object]:
        """The nearest tpuctl.toml at or above the folder. Dashes in keys become underscores."""
        candidates = (parent / PROJECT_FILE for parent in (self.folder, *self.folder.parents))
        path = next((path for path in candidates if path.is_file()), None)
        if path is None:
            return {}
        try:
            table = tomllib.loads(decode_text(path.read_bytes()))
        except (OSError, ValueError) as error:
            raise BadInput(
                f"Cannot read {path}.",
                cause=f"{error}.",
                remedy='Write one option a line, such as: size = "v2-8"',
            ) from error
        return {key.replace("-", "_"): value for key, value in table.items()}

    @cached_property
    def _gcloud_file(self) -> configparser.ConfigParser:
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        pointer = self.gcloud_folder / "active_config"
        try:
            name = self.environment.get("CLOUDSDK_ACTIVE_CONFIG_NAME") or (
                pointer.read_text().strip() if pointer.exists() else "default"
            )
            parser.read(self.gcloud_folder / "configurations" / f"config_{name}", encoding="utf-8")
        except (OSError, ValueError, configparser.Error) as error:
            raise BadInput(
                f"Cannot read gcloud's configuration in {self.gcloud_folder}.",
                cause=f"{error}",
                remedy="Mend the file, or point CLOUDSDK_CONFIG at another folder.",
            ) from error
        return parser


def decode_text(data: bytes) -> str:
    """A text file as editors save it: UTF-8, or UTF-16, with or without a byte order mark."""
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
