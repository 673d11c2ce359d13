from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class AgentConfig(AppConfig):
    name = "agent"
    verbose_name = _("Assistant")

    def ready(self) -> None:
        """Register the handlers through which `memory` calls this app."""
        # These modules import models, which cannot be imported before the app registry is ready.
        from agent.imports import RoutineImportHandler  # noqa: PLC0415
        from agent.lineage import EDGES, NODES  # noqa: PLC0415
        from memory.imports.hooks import routine_import_hook  # noqa: PLC0415
        from memory.lineage import lineage  # noqa: PLC0415

        lineage.register(NODES, EDGES)
        routine_import_hook.register(RoutineImportHandler())
