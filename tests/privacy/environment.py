"""The files, clock and fake Claude that the runs of the state machine share."""

import gc
import shutil
from collections import Counter

from django.db import connections
from django.utils import timezone

from memory.models import Settings
from tests.scenario import parse_local_time

START_TIME = "2027-01-04 09:00"


class Environment:
    def __init__(self, template_directory, data_directory, claude, clock):
        self.template_directory = template_directory
        self.data_directory = data_directory
        self.export_directory = data_directory.with_name("export")
        self.log_path = data_directory.with_name("log.jsonl")
        self.claude = claude
        self.clock = clock
        self.counts = Counter()  # what the runs exercised

    def reset(self, model):
        """Start a run with an empty database, at START_TIME."""
        connections.close_all()
        gc.collect()  # Closes the connections of finished threads.
        shutil.rmtree(self.data_directory)
        shutil.copytree(self.template_directory, self.data_directory)
        shutil.rmtree(self.export_directory, ignore_errors=True)
        self.log_path.unlink(missing_ok=True)
        self.clock.move_to(parse_local_time(START_TIME).timestamp())
        Settings.objects.update(installed_at=timezone.now())
        self.claude.reset(model)

    def list_files(self):
        """Return every file that opoo has written text to."""
        paths = [*self.data_directory.rglob("*"), *self.export_directory.rglob("*")]
        return sorted(path for path in paths if path.is_file() and path.stat().st_size)

    def list_database_files(self):
        return sorted(self.data_directory.glob("opoo.sqlite3*"))
