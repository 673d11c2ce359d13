from django.apps import apps
from django.contrib.admin.utils import get_fields_from_path
from django.db import models

from memory.lineage import lineage

TEXT_FIELD_TYPES = (models.CharField, models.TextField, models.JSONField)


def test_every_text_field_is_classified_in_lineage_graph():
    """A new text field needs a `Node` entry in memory/lineage/declarations.py or agent/lineage.py."""
    text_fields = {
        (model, field.name)
        for label in ("memory", "agent", "admin")
        for model in apps.get_app_config(label).get_models()
        for field in model._meta.fields
        if isinstance(field, TEXT_FIELD_TYPES) and not field.choices
    }
    declared_fields = {
        (node.model, name)
        for node in lineage.nodes.values()
        for name in (*node.text_fields, *node.replaceable_fields, *node.exempt_fields)
    }
    assert text_fields == declared_fields


def test_every_edge_leads_to_its_source_model():
    for edge in lineage.edges:
        field = get_fields_from_path(edge.model, edge.lookup)[-1]
        assert field.related_model is (edge.source if edge.source_field == "pk" else None)
        assert {edge.model, edge.source} <= lineage.nodes.keys()


def test_every_model_with_text_has_an_edge():
    """The admin's log is the exception: it names its source by content type."""
    text_models = {node.model for node in lineage.nodes.values() if node.text_fields}
    assert {model._meta.label for model in text_models - {edge.model for edge in lineage.edges}} == {
        "admin.LogEntry"
    }
