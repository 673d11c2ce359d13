"""The entry point of `opoo` and `manage.py`."""

import os
import sys

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line
from django.db import DatabaseError

from memory.utils.errors import ApplicationError
from memory.utils.escaping import escape_control_characters
from opoo.supervisor import exit_with_parent


def main() -> None:
    """Run a management command. Print an expected error as one line, unless `--traceback` is given."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "opoo.settings"
    # The database, its WAL and every backup contain private messages.
    os.umask(0o077)
    exit_with_parent()
    try:
        django.setup()
        execute_from_command_line()
    except (ApplicationError, ImproperlyConfigured, DatabaseError, OSError) as error:
        if "--traceback" in sys.argv:
            raise
        sys.exit(escape_control_characters(str(error)))
    except KeyboardInterrupt:
        sys.exit(130)
