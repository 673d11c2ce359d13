import sys
from importlib import import_module
from importlib.util import find_spec

# Many Python builds cannot load SQLite extensions. Replace `sqlite3` for the whole process,
# because two SQLite libraries that open one file would release each other's locks.
sys.modules["sqlite3"] = import_module("pysqlite3" if find_spec("pysqlite3") else "sqlean")
