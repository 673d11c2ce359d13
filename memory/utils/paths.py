"""The files and subdirectories of the data directory. docs/operations.md lists them."""

from pathlib import Path

from opoo.config import get_data_directory


def get_database_path() -> Path:
    return get_data_directory() / "opoo.sqlite3"


def get_backup_directory() -> Path:
    return get_data_directory() / "backups"


def get_lock_directory() -> Path:
    return get_data_directory() / "locks"


def get_cache_directory() -> Path:
    return get_data_directory() / "cache"


def get_row_counts_path() -> Path:
    return get_data_directory() / "tally.json"


def get_export_registry_path() -> Path:
    return get_data_directory() / "export-directories"


def get_mcp_config_path() -> Path:
    return get_data_directory() / "mcp.json"


def get_indexer_socket_path(model_key: str) -> Path:
    return get_data_directory() / f"{model_key}.sock"
