"""Base classes and actions that the admin pages of `memory` and `agent` share."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.options import IncorrectLookupParameters
from django.db import models
from django.forms import ModelForm
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.functional import cached_property
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from memory.forgetting import execute_plan
from memory.forgetting.forms import DeletionForm
from memory.forgetting.result_message import add_deletion_message
from memory.forms import AudienceForm, DatePickerWidget, MultilineTextField, offer_previous_audience
from memory.utils.errors import ApplicationError

ModelT = TypeVar("ModelT", bound=models.Model)


def skip_deleted_rows(formset_class: Any, request: HttpRequest) -> Any:
    """Return a subclass of `formset_class` that omits, with a warning, the forms of rows that no longer exist."""

    class ExistingRowsFormSet(formset_class):  # type: ignore[misc]
        @cached_property
        def forms(self) -> list[ModelForm[Any]]:
            all_forms = super().forms
            existing_forms = [form for form in all_forms if not form.instance._state.adding]
            if self.is_bound and len(existing_forms) < self.initial_form_count():
                messages.warning(
                    request, _("Rows that were deleted after this page was loaded were skipped.")
                )
            return existing_forms

    return ExistingRowsFormSet


class BaseAdmin(admin.ModelAdmin[ModelT]):
    """Permits only `allowed_operations`. Deletion is off by default: use the `forget_selected` action."""

    allowed_operations: Collection[str] = ["change"]
    formfield_overrides = {
        models.DateField: {"widget": DatePickerWidget},
        models.TextField: {"form_class": MultilineTextField},
    }
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def has_add_permission(self, request: HttpRequest) -> bool:
        return "add" in self.allowed_operations

    def has_change_permission(self, request: HttpRequest, obj: ModelT | None = None) -> bool:
        return "change" in self.allowed_operations

    def has_delete_permission(self, request: HttpRequest, obj: ModelT | None = None) -> bool:
        return "delete" in self.allowed_operations

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        # Detect changes against the values that were rendered. Otherwise saving the list would overwrite
        # what another process has changed since the page was loaded.
        if db_field.name in self.list_editable:
            kwargs["show_hidden_initial"] = True
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def get_changelist_form(self, request: HttpRequest, **kwargs: Any) -> Any:
        return super().get_changelist_form(request, form=self.form, **kwargs)

    def get_changelist_formset(self, request: HttpRequest, **kwargs: Any) -> Any:
        return skip_deleted_rows(super().get_changelist_formset(request, **kwargs), request)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        try:
            return super().get_changelist_instance(request)
        except (OverflowError, ValueError) as error:  # A date filter near `date.min` or `date.max`.
            raise IncorrectLookupParameters from error

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {"title": capfirst(self.opts.verbose_name_plural)} | (extra_context or {})
        response = super().changelist_view(request, context)
        changelist = getattr(response, "context_data", {}).get("cl")
        if changelist and changelist.formset is not None and changelist.formset.is_bound:
            # Django pairs rows with forms by index, and the page's rows may have changed since it was loaded.
            submitted_rows = [form.instance for form in changelist.formset]
            stored_rows = changelist.root_queryset.in_bulk([row.pk for row in submitted_rows])
            changelist.result_list = [stored_rows.get(row.pk, row) for row in submitted_rows]
        return response

    def save_model(self, request: HttpRequest, obj: ModelT, form: Any, change: bool) -> None:
        """Save only the changed fields of an existing row. `confirmed` is a form field only."""
        update_fields = set(form.changed_data) - {"confirmed"} if change else None
        obj.save(update_fields=update_fields)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if isinstance(form, AudienceForm):
            offer_previous_audience(request, form.instance, form.previous_audience)

    def apply_action(
        self, request: HttpRequest, rows: Iterable[ModelT], action: Callable[[ModelT], object]
    ) -> None:
        """Call `action` on each of `rows`. Show each ApplicationError as a warning, and continue."""
        success_count = 0
        for row in rows:
            try:
                action(row)
            except ApplicationError as error:
                self.message_user(request, f"{row}: {error}", messages.WARNING)
            else:
                success_count += 1
        level = messages.SUCCESS if success_count else messages.WARNING
        self.message_user(request, _("Done: %(count)d.") % {"count": success_count}, level)


class ReadOnlyAdmin(BaseAdmin[ModelT]):
    allowed_operations: Collection[str] = []


class ReadOnlyInline(admin.TabularInline[ModelT, Any]):
    can_delete = False

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.action(description=gettext_lazy("Forget…"))
def forget_selected(
    model_admin: admin.ModelAdmin[Any], request: HttpRequest, queryset: models.QuerySet[Any]
) -> HttpResponse | None:
    """Preview what forgetting `queryset` would delete, and delete it once the owner confirms.

    "Select all" can match more rows than a form can list, so the confirmation repeats the query. It posts
    the highest previewed id as `confirmed`, which excludes the rows created after the preview.
    """
    max_previewed_id = request.POST.get("confirmed", "")
    if max_previewed_id.isdecimal():
        queryset = queryset.filter(pk__lte=int(max_previewed_id))
    form = DeletionForm(request.POST)
    plan = form.build_plan(*queryset)
    if form.is_confirmation_of(plan):
        add_deletion_message(request, execute_plan(plan))
        return None
    context: dict[str, Any] = {
        "title": _("Forget all this?"),
        "selected_ids": request.POST.getlist(ACTION_CHECKBOX_NAME),
        "max_previewed_id": max((row.pk for row in queryset), default=0),
    } | form.get_preview_context(plan)
    context |= model_admin.admin_site.each_context(request) | {"opts": model_admin.opts}
    return TemplateResponse(request, "admin/memory/forget.html", context)
