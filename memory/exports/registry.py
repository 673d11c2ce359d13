"""The directories that opoo has exported to. The list is a file, so that it survives a restore."""

import os
from pathlib import Path

from memory.utils import locks
from memory.utils.paths import get_export_registry_path
from opoo.atomic import write_atomically


def refresh_export_directories(*new_directories: Path) -> list[Path]:
    """Add `new_directories` to the registry, drop the directories that are gone, and return the rest."""
    registry_path = get_export_registry_path()
    with locks.acquire_lock("export-registry"):
        content = registry_path.read_bytes() if registry_path.exists() else b""
        stored_directories = [Path(os.fsdecode(name)) for name in content.split(b"\0") if name]
        directories = list(filter(os.path.isdir, dict.fromkeys([*stored_directories, *new_directories])))
        if directories != stored_directories:
            with write_atomically(registry_path) as temporary_path:
                temporary_path.write_bytes(b"\0".join(map(os.fsencode, directories)))
    return directories
