"""This app's part of the lineage graph."""

from django.contrib.admin.models import LogEntry
from django.db.models import Q

from memory import models
from memory.lineage.graph import Edge, Node, Relation
from memory.models import Conversation, DiaryLine, DreamingCandidate, Evidence, Memory, MemoryChange, Message

REDACTED = "…"

NODES = [
    Node(Message, ["text"], exempt_fields=["key", "reply_to"], ref_prefix="m"),
    Node(DiaryLine, ["text"], exempt_fields=["key"], ref_prefix="d"),
    Node(Memory, ["text", "subject", "review_condition", "review_reason"], ref_prefix="k"),
    Node(
        DreamingCandidate,
        ["text", "subject", "review_condition", "verification"],
        exempt_fields=["score_components"],
        ref_prefix="c",
    ),
    Node(Evidence, ["quote"]),
    Node(MemoryChange, ["before"]),
    Node(LogEntry, ["object_repr"], exempt_fields=["object_id", "change_message"]),
    Node(
        Conversation,
        replaceable_fields={"name": REDACTED},
        exempt_fields=["key", "guild_id", "reader_ids", "reader_ids_without_history", "sync_cursor"],
    ),
    Node(models.Audience, replaceable_fields={"name": REDACTED}, exempt_fields=["key"]),
    Node(models.ImportRun, replaceable_fields=dict.fromkeys(["source", "persona", "rules"], REDACTED)),
    Node(
        models.Problem, replaceable_fields=dict.fromkeys(["message", "fix"], REDACTED), exempt_fields=["key"]
    ),
    Node(models.Person, exempt_fields=["key", "name"]),
    Node(
        models.Settings,
        exempt_fields=[
            "name",
            "persona",
            "rules",
            "chat_model",
            "background_model",
            "verification_model",
            "export_directory",
        ],
    ),
    Node(models.DeletionCounter, exempt_fields=["name"]),
    Node(models.ImportedFile, exempt_fields=["file_hash", "item_hashes"]),
    Node(models.Keywords, exempt_fields=["terms"]),
    Node(models.RecallHit, exempt_fields=["query_hash"]),
    Node(models.Tombstone, exempt_fields=["digest"]),
    Node(models.VectorSpace, exempt_fields=["key", "name"]),
]

EDGES = [
    Edge(Message, Relation.STATES, "parent_message", Message),
    # A thread has the key of its opening message, and is often named after it.
    Edge(Conversation, Relation.WAS_SHOWN, "key", Message, source_field="key"),
    Edge(DiaryLine, Relation.STATES, "messages", Message),
    Edge(Evidence, Relation.STATES, "message", Message),
    Edge(Evidence, Relation.STATES, "line", DiaryLine),
    Edge(Evidence, Relation.STATES, "memory", Memory),
    Edge(Evidence, Relation.STATES, "candidate", DreamingCandidate),
    Edge(Memory, Relation.RESTS_ON, "evidence", Evidence, condition=Q(from_owner=True)),
    Edge(MemoryChange, Relation.STATES, "memory", Memory),
    Edge(DreamingCandidate, Relation.STATES, "evidence", Evidence),
    Edge(DreamingCandidate, Relation.STATES, "memory", Memory),
    Edge(DreamingCandidate, Relation.STATES, "replaces", Memory, condition=Q(expires_target=True)),
]
