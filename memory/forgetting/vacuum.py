"""Removes deleted text from the database files.

`secure_delete` misses the copies that a row leaves when it moves between pages, and those in the WAL.
"""

import os
import subprocess
import sys

from django.db import connection

from opoo.config import get_data_directory

# Runs on Python's own SQLite, because the bundled build holds the temporary copy of the database in RAM.
VACUUM_SCRIPT = """
import sqlite3, sys
sqlite3.connect(sys.argv[1], timeout=float(sys.argv[2])).executescript("PRAGMA wal_autocheckpoint=0; VACUUM")
"""


def vacuum_database() -> bool:
    """Run VACUUM, which leaves the WAL to be truncated. Return False if it fails, as on a full disk."""
    database_path = connection.settings_dict["NAME"]
    busy_timeout = connection.settings_dict["OPTIONS"]["timeout"]
    command = [sys.executable, "-I", "-c", VACUUM_SCRIPT, database_path, str(busy_timeout)]
    environment = os.environ | {"SQLITE_TMPDIR": str(get_data_directory())}
    process = subprocess.run(command, env=environment, capture_output=True)
    return process.returncode == 0
