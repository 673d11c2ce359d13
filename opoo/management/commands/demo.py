import os
import secrets
from argparse import ArgumentParser
from tempfile import TemporaryDirectory
from typing import Any

from django.contrib.auth.models import User
from django.core.management import BaseCommand, call_command
from django.db import connection
from django.utils.translation import gettext as _

from memory.storage.migrate import prepare_database
from memory.utils.paths import get_database_path
from opoo.config import (
    ENVIRONMENT_VARIABLES,
    load_config,
    prepare_data_directory,
    save_config,
)
from opoo.demo.loader import load_demo_data


class Command(BaseCommand):
    help = "Serve three weeks of fictional data from a temporary directory. Uses none of your keys or data."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8001)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        with TemporaryDirectory(prefix="opoo-demo-") as directory:
            switch_data_directory(directory)
            prepare_database()
            load_demo_data()
            password = secrets.token_hex(6)
            User.objects.create_superuser("demo", password=password)
            self.stdout.write(_("Log in as demo, with the password %(password)s") % {"password": password})
            call_command("serve", port=port)


def switch_data_directory(directory: str) -> None:
    """Make `directory` the data directory, copying only the language, time zone and embedding model.

    Keys are not copied, because they would connect the demo to real services.
    """
    original = load_config()
    for variable in ENVIRONMENT_VARIABLES.values():
        os.environ.pop(variable, None)
    os.environ |= {"OPOO_HOME": directory, "OPOO_DEMO": "1"}
    prepare_data_directory()
    save_config(
        language=original.language,
        time_zone=original.time_zone,
        embedding_model=original.embedding_model or "none",
    )
    connection.close()
    connection.settings_dict["NAME"] = get_database_path()
