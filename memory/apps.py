from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class MemoryConfig(AppConfig):
    name = "memory"
    verbose_name = _("Memory")

    def ready(self) -> None:
        # This module imports models, which cannot be imported before the app registry is ready.
        from memory.lineage import declarations, lineage  # noqa: PLC0415

        lineage.register(declarations.NODES, declarations.EDGES)
