"""Configuration that is needed before the database opens, and secrets that must not be stored in it.

Values are saved in config.json in the data directory, with mode 0600. Environment variables override them.
"""

import fcntl
import json
import os
import secrets
import zoneinfo
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

import platformdirs
import tzlocal
from django.core.exceptions import ImproperlyConfigured

from opoo.atomic import write_atomically

ENVIRONMENT_VARIABLES = {
    "time_zone": "OPOO_TIME_ZONE",
    "language": "OPOO_LANGUAGE",
    "embedding_model": "OPOO_EMBEDDING_MODEL",
    "owner_id": "OPOO_OWNER_ID",
    "public_url": "OPOO_PUBLIC_URL",
    "discord_token": "DISCORD_BOT_TOKEN",
    "anthropic_api_key": "ANTHROPIC_API_KEY",
    "anthropic_base_url": "ANTHROPIC_BASE_URL",
}


def get_system_language() -> str:
    locale = os.environ.get("LC_ALL") or os.environ.get("LANG", "")
    return "ja" if locale.startswith("ja") else "en"


@dataclass(frozen=True)
class Config:
    time_zone: str = field(default_factory=lambda: tzlocal.get_localzone_name() or "UTC")
    language: str = field(default_factory=get_system_language)
    embedding_model: str = ""
    owner_id: str = ""
    public_url: str = ""
    discord_token: str = field(default="", repr=False)
    anthropic_api_key: str = field(default="", repr=False)
    anthropic_base_url: str = ""
    secret_key: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        try:
            zoneinfo.ZoneInfo(self.time_zone)
        except (KeyError, ValueError, OSError):
            self._raise_invalid_value("time_zone", "a zone name such as Asia/Tokyo")
        if self.language not in ("ja", "en"):
            self._raise_invalid_value("language", "ja or en")
        if self.owner_id and not self.owner_id.isdecimal():
            self._raise_invalid_value("owner_id", "a Discord user id, which is all digits")
        for name in ("public_url", "anthropic_base_url"):
            url = urlsplit(getattr(self, name) or "http://unset")
            if url.scheme not in ("http", "https") or not url.hostname:
                self._raise_invalid_value(name, "an address that starts with http:// or https://")

    def _raise_invalid_value(self, name: str, expected: str) -> NoReturn:
        raise ImproperlyConfigured(
            f"{ENVIRONMENT_VARIABLES[name]} is {getattr(self, name)!r}, but must be {expected}."
        )


def get_data_directory() -> Path:
    return Path(os.environ.get("OPOO_HOME") or platformdirs.user_data_dir("opoo")).expanduser().absolute()


def get_config_path() -> Path:
    return get_data_directory() / "config.json"


def get_environment_overrides() -> dict[str, str]:
    """Return the values of the environment variables that are set and not blank, by `Config` field name."""
    values = {name: os.environ.get(variable, "").strip() for name, variable in ENVIRONMENT_VARIABLES.items()}
    return {name: value for name, value in values.items() if value}


def load_config() -> Config:
    try:
        return Config(**_read_config_file() | get_environment_overrides())
    except (ValueError, TypeError) as error:
        raise ImproperlyConfigured(f"{get_config_path()} cannot be read: {error}.") from error


def save_config(**changes: str) -> None:
    with _lock_config_file():
        _write_config_file(_read_config_file() | changes)


def prepare_data_directory() -> Config:
    """Create the data directory and `secret_key` if they are missing, and return the configuration."""
    get_data_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    with _lock_config_file():
        if not load_config().secret_key:
            # Save the language on the first start, because a system service later starts without a locale.
            defaults = {"language": get_system_language()}
            _write_config_file(defaults | _read_config_file() | {"secret_key": secrets.token_urlsafe(48)})
    return load_config()


@contextmanager
def _lock_config_file() -> Iterator[None]:
    with (get_data_directory() / "config.lock").open("a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def _read_config_file() -> dict[str, str]:
    path = get_config_path()
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _write_config_file(values: dict[str, str]) -> None:
    """Replace the configuration file. Raise ImproperlyConfigured, and write nothing, if a value is invalid."""
    Config(**values | get_environment_overrides())
    with write_atomically(get_config_path()) as temporary_path:
        temporary_path.write_text(json.dumps(values, indent=2) + "\n")
