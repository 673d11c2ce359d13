"""The types of the lineage graph. Its edges are ordinary relations, so the database keeps them consistent."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from django.db.models import Model, Q, QuerySet

MAX_REF_LENGTH = 19  # A prefix, and a number that fits in a SQLite integer.


class Relation(Enum):
    # The row states or repeats the source, and is deleted with it.
    STATES = auto()
    # The row is a second copy of the source's text. It is deleted with the source, or blanked if that changes.
    MIRRORS = auto()
    # The row is deleted with the source, unless it has another source that matches the edge's condition.
    RESTS_ON = auto()
    # The row was written with the source in view. It stays, but loses its `replaceable_fields`.
    WAS_SHOWN = auto()


@dataclass(frozen=True)
class Edge:
    """Rows of `model` derive from the rows of `source` whose `source_field` equals their `lookup`."""

    model: type[Model]
    relation: Relation
    lookup: str
    source: type[Model]
    source_field: str = "pk"
    # For RESTS_ON, a condition on `source`; otherwise on `model`.
    condition: Q = field(default_factory=Q)
    # True if `lookup` is a many-to-many field that lists what the row states. See `inherit_citations`.
    is_citation: bool = False

    def get_derived_rows(self, sources: QuerySet[Any]) -> QuerySet[Any]:
        rows = self.model._default_manager.filter(**{f"{self.lookup}__in": sources.values(self.source_field)})
        return rows if self.relation == Relation.RESTS_ON else rows.filter(self.condition)

    def get_unsupported_rows(self, sources: QuerySet[Any]) -> QuerySet[Any]:
        """Return the derived rows that must be deleted with `sources`."""
        rows = self.get_derived_rows(sources)
        if self.relation == Relation.RESTS_ON:
            other_sources = self.source._default_manager.filter(self.condition).exclude(pk__in=sources)
            return rows.exclude(pk__in=self.get_derived_rows(other_sources))
        return rows.none() if self.relation == Relation.WAS_SHOWN else rows


@dataclass(frozen=True)
class Node:
    """Classifies every text field of `model`."""

    model: type[Model]
    # A row is deleted if one of these contains forgotten text.
    text_fields: Sequence[str] = ()
    # Copies and labels. The row stays, and a field that holds forgotten text gets the mapped value.
    replaceable_fields: Mapping[str, object] = field(default_factory=dict)
    # Ids, hashes and settings, which never derive from a conversation.
    exempt_fields: Sequence[str] = ()
    # With this prefix, such as "m" in "m12", the owner can name a row to include it in a deletion.
    ref_prefix: str = ""


class LineageGraph:
    """Each app adds its nodes and edges in `AppConfig.ready()`."""

    def __init__(self) -> None:
        self.nodes: dict[type[Model], Node] = {}
        self.edges: list[Edge] = []

    def register(self, nodes: Sequence[Node], edges: Sequence[Edge]) -> None:
        self.nodes.update((node.model, node) for node in nodes)
        self.edges += edges

    def get_ref(self, row: Model) -> str:
        return f"{self.nodes[type(row)].ref_prefix}{row.pk}"

    def find_row(self, ref: str) -> Model | None:
        """Return the row with `ref`, even an off-record message, or None if `ref` is invalid or the row is deleted."""
        if ref[1:].isdecimal() and len(ref) <= MAX_REF_LENGTH:
            for node in self.nodes.values():
                if node.ref_prefix == ref[0]:
                    return node.model._default_manager.filter(pk=int(ref[1:])).first()
        return None

    def iter_edges(self, source: type[Model], *relations: Relation) -> Iterator[Edge]:
        return (edge for edge in self.edges if edge.source is source and edge.relation in relations)

    def inherit_citations(self, sources: QuerySet[Any]) -> None:
        """Make the rows that cite `sources` also cite what those state, before `sources` are deleted.

        Otherwise forgetting a message would miss an answer that states it through a row that is gone.
        """
        edges = {(edge.model, edge.source): edge for edge in self.edges if edge.is_citation}
        paths = [
            (edge, f"{edge.lookup}__{next_edge.lookup}", edges[edge.model, next_edge.source].lookup)
            for edge in edges.values()
            if edge.source is sources.model
            for next_edge in self.edges
            if next_edge.model is sources.model and next_edge.relation == Relation.STATES
            if (edge.model, next_edge.source) in edges
        ]
        added_links: set[tuple[type[Model], str, int, int]] = set()
        # Repeated, because one of `sources` can state another.
        while new_links := {
            (edge.model, name, pk, source_id)
            for edge, path, name in paths
            for pk, source_id in edge.get_derived_rows(sources).values_list("pk", path)
            if source_id
        }.difference(added_links):
            for model, name, pk, source_id in new_links:
                getattr(model(pk=pk), name).add(source_id)
            added_links |= new_links

    def detach_mirrors(self, sources: QuerySet[Any]) -> None:
        """Clear the foreign keys to `sources` in the rows that mirror a row that stays, before `sources` are deleted.

        Otherwise the cascade from a question would delete the record of what its answer states.
        """
        source_ids = set(sources.values_list("pk", flat=True))
        for mirror_edge in self.iter_edges(sources.model, Relation.MIRRORS):
            for edge in self.iter_edges(sources.model, Relation.STATES):
                if edge.model is mirror_edge.model and not edge.is_citation:
                    links = edge.get_derived_rows(sources).values_list("pk", mirror_edge.lookup)
                    ids = {pk for pk, mirrored_id in links if mirrored_id and mirrored_id not in source_ids}
                    edge.model._default_manager.filter(pk__in=ids).update(**{edge.lookup: None})

    def clear_copies(self, sources: QuerySet[Any]) -> None:
        """Reset the `replaceable_fields` of the rows that were shown `sources`, before those change or go.

        Also blank the text of the rows that only mirror one of `sources`.
        """
        for edge in self.iter_edges(sources.model, Relation.MIRRORS):
            edge.get_derived_rows(sources).update(**dict.fromkeys(self.nodes[edge.model].text_fields, ""))
        for edge in self.iter_edges(sources.model, Relation.WAS_SHOWN):
            if replacements := self.nodes[edge.model].replaceable_fields:
                edge.get_derived_rows(sources).update(**replacements)


lineage = LineageGraph()
