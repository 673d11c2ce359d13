"""Read-only admin pages for imports, with actions to approve or undo one."""

from collections.abc import Callable

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext_lazy as _

from memory.admin.base import ReadOnlyAdmin
from memory.imports.undo import approve_instructions, undo_import
from memory.models import DeletionCounter, ImportedFile, ImportRun


@admin.register(ImportRun)
class ImportRunAdmin(ReadOnlyAdmin[ImportRun]):
    list_display = ["source", "id", "started_at", "unfinished", "has_instructions"]
    fields = ["source", "started_at", "unfinished", "message_count", "line_count", "persona", "rules"]
    readonly_fields = ["message_count", "line_count"]
    actions = ["approve_selected", "undo_selected"]
    change_form_template = "admin/memory/importrun/detail.html"

    @admin.display(description=_("brought a persona or rules"), boolean=True)
    def has_instructions(self, import_run: ImportRun) -> bool:
        return bool(import_run.persona or import_run.rules)

    @admin.display(description=_("messages"))
    def message_count(self, import_run: ImportRun) -> int:
        return import_run.messages.count()

    @admin.display(description=_("diary lines"))
    def line_count(self, import_run: ImportRun) -> int:
        return import_run.lines.count()

    @admin.action(description=_("Use its persona and rules…"))
    def approve_selected(self, request: HttpRequest, queryset: QuerySet[ImportRun]) -> HttpResponse | None:
        question = _("Replace the present persona and rules with these? They go to every conversation.")
        return self._apply_after_confirmation(request, queryset, approve_instructions, question)

    @admin.action(description=_("Undo the import…"))
    def undo_selected(self, request: HttpRequest, queryset: QuerySet[ImportRun]) -> HttpResponse | None:
        question = _("Remove everything that this import added? It can be imported again.")
        return self._apply_after_confirmation(request, queryset, undo_import, question)

    def _apply_after_confirmation(
        self,
        request: HttpRequest,
        queryset: QuerySet[ImportRun],
        action: Callable[[ImportRun], None],
        question: object,
    ) -> HttpResponse | None:
        """Apply `action` to each row if the request is confirmed; otherwise render a page that asks `question`."""
        if request.POST.get("confirmed"):
            self.apply_action(request, queryset, action)
            return None
        context = {
            **self.admin_site.each_context(request),
            "title": question,
            "import_runs": queryset,
            "action": request.POST["action"],
            "opts": self.opts,
        }
        return TemplateResponse(request, "admin/memory/importrun/confirm.html", context)


@admin.register(ImportedFile)
class ImportedFileAdmin(ReadOnlyAdmin[ImportedFile]):
    list_display = ["file_hash", "import_run"]
    exclude = ["item_hashes"]
    list_select_related = ["import_run"]


@admin.register(DeletionCounter)
class DeletionCounterAdmin(ReadOnlyAdmin[DeletionCounter]):
    list_display = ["name", "total"]
