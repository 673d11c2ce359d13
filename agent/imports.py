"""Stores imported cron jobs as paused routines."""

from agent.models import Routine
from agent.services.routines import create_routine
from memory.imports.records import RoutineRecord
from memory.models import Audience, Conversation, ImportRun
from memory.utils.text import truncate_text

MAX_NAME_LENGTH = 100


class RoutineImportHandler:
    """Implements `memory.imports.hooks.RoutineImporter`."""

    def has_routine(self, record: RoutineRecord) -> bool:
        return Routine.objects.filter(prompt=record.text, **record.schedule).exists()

    def create_paused_routine(
        self, record: RoutineRecord, conversation: Conversation | None, import_run: ImportRun
    ) -> None:
        create_routine(
            truncate_text(record.name, MAX_NAME_LENGTH),
            record.text,
            conversation=conversation,
            audience=Audience.get_owner_only(),
            paused_on_import=True,
            import_run=import_run,
            **record.schedule,
        )

    def delete_paused_routines(self, import_run: ImportRun) -> None:
        Routine.objects.filter(import_run=import_run, paused_on_import=True).delete()
