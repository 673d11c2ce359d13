"""Read a database, a JSON document or a directory without the product's code."""

import sqlite3
from contextlib import closing


def connect_database(data_directory):
    return closing(sqlite3.connect(data_directory / "opoo.sqlite3", isolation_level=None, timeout=30))


def read_table(data_directory, table):
    """Return the rows of `table` as dictionaries by column name, with BLOB values in hexadecimal."""
    with connect_database(data_directory) as database:
        cursor = database.execute(f'SELECT * FROM "{table}"')
        columns = [column[0] for column in cursor.description]
        rows = [[value.hex() if isinstance(value, bytes) else value for value in row] for row in cursor]
    return [dict(zip(columns, row, strict=True)) for row in rows]


def read_all_tables(data_directory):
    with connect_database(data_directory) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    return {table: read_table(data_directory, table) for (table,) in tables}


def collect_key_paths(value, prefix=""):
    """Return the dotted path of every object key in the JSON `value`. Array indexes are omitted."""
    paths = set()
    if isinstance(value, dict):
        for key, child in value.items():
            paths |= {prefix + key, *collect_key_paths(child, f"{prefix}{key}.")}
    elif isinstance(value, list):
        for child in value:
            paths |= collect_key_paths(child, prefix)
    return paths


def read_files(directory):
    paths = filter(lambda path: path.is_file(), directory.rglob("*"))
    return {str(path.relative_to(directory)): path.read_text() for path in paths}
