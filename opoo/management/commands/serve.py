import os
import socket
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.utils.translation import gettext as _

from memory.index.model_files import ensure_model
from memory.management.base import DataCommand
from memory.utils import locks
from memory.utils.errors import ApplicationError
from opoo.config import load_config
from opoo.supervisor import ProcessSpec, supervise_processes
from opoo.web.views import registration


class Command(DataCommand):
    help = "Run the web app, the worker, the indexer and (given a token) the Discord bot."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        with locks.acquire_lock_nowait("serve"), open_listener(port) as self.listener:
            ensure_model()
            self.config = load_config()
            base_url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
            if registration_path := registration.get_registration_path():
                self.stdout.write(
                    _("Create your login (this link works once): %(url)s")
                    % {"url": base_url + registration_path}
                )
            else:
                self.stdout.write(_("opoo is at %(url)s") % {"url": base_url + "/"})
            if not self.config.discord_token:
                self.stderr.write(_("No Discord bot token is set, so the bot is not running."))
            self.stdout.flush()
            connections.close_all()
            supervise_processes(self.build_process_specs)

    def build_process_specs(self) -> list[ProcessSpec]:
        """Build the specs of the processes that the current configuration requires."""
        # Keep the previous configuration while the file is invalid, as it may be during an edit.
        with suppress(ImproperlyConfigured):
            self.config = load_config()
        config = self.config
        descriptor = self.listener.fileno()
        locale = (config.language, config.time_zone)
        specs = [
            ProcessSpec(("runweb", str(descriptor)), (config.public_url,), pass_fds=(descriptor,)),
            ProcessSpec(("runworker",), locale),
            ProcessSpec(("runindexer",), (*locale, config.embedding_model)),
        ]
        if config.discord_token:
            specs.append(ProcessSpec(("runbot",), (*locale, config.discord_token, config.owner_id)))
        return specs


def open_listener(port: int) -> socket.socket:
    """Listen on loopback at `port`.

    The parent owns the socket, so a busy port is reported immediately, and connections queue while `runweb` restarts.
    """
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        params = {"port": port, "reason": reason}
        raise ApplicationError(
            _("Port %(port)d cannot be used (%(reason)s); choose another with --port.") % params
        ) from error
