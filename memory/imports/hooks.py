"""The hook through which imports create and delete routines, which belong to the `agent` app.

Every process loads this module in `AppConfig.ready()`, so it must not import a parser.
"""

from typing import Protocol

from memory.imports.records import RoutineRecord
from memory.models import Conversation, ImportRun
from memory.utils.hooks import Hook


class RoutineImporter(Protocol):
    """Stores the routines of an import, and deletes them when it is undone."""

    def has_routine(self, record: RoutineRecord) -> bool:
        """Return whether a routine with the prompt and schedule of `record` exists."""

    def create_paused_routine(
        self, record: RoutineRecord, conversation: Conversation | None, import_run: ImportRun
    ) -> None:
        """Store `record` with an owner-only audience. Raise ApplicationError if it is invalid."""

    def delete_paused_routines(self, import_run: ImportRun) -> None:
        """Delete the routines of `import_run`, except those that the owner has resumed."""


routine_import_hook = Hook[RoutineImporter]("routine import")
