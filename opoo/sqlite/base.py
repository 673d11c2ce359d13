"""Django's SQLite backend, with sqlite-vec on every connection."""

from importlib.metadata import distribution
from typing import Any

from django.db.backends.sqlite3 import base

# Located without importing sqlite_vec, which imports numpy; most commands do not need numpy.
SQLITE_VEC_PATH = str(distribution("sqlite-vec").locate_file("sqlite_vec/vec0"))


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        connection = super().get_new_connection(conn_params)
        connection.enable_load_extension(True)
        connection.load_extension(SQLITE_VEC_PATH)
        connection.enable_load_extension(False)
        return connection
