"""This app's part of the lineage graph."""

from django.db.models import Model, Q

from agent.models import AllowedSearchTerm, ApiCall, JobRun, OutboxMessage, Reply, Routine, RoutineState
from memory.lineage import Edge, Node, Relation
from memory.lineage.declarations import REDACTED
from memory.models import DiaryLine, DreamingCandidate, Memory, Message

# The suffixes of the `shown_` and `cited_` fields of `Reply`.
ITEM_MODELS: dict[str, type[Model]] = {"messages": Message, "lines": DiaryLine, "memories": Memory}
# The models that have those fields, each with the prefix of its lookups.
REPLY_PATHS: list[tuple[type[Model], str]] = [(Reply, ""), (Message, "source_replies__")]

NODES = [
    Node(Reply, ["text"], replaceable_fields={"recall_context": "", "tool_calls": []}),
    Node(OutboxMessage, ["text"], exempt_fields=["key", "reader_ids"]),
    Node(Routine, ["name", "prompt"], exempt_fields=["cron", "time_zone"], ref_prefix="r"),
    Node(RoutineState, ["text"], ref_prefix="s"),
    # Deleting a run would make its job run again.
    Node(
        JobRun,
        replaceable_fields=dict.fromkeys(["label", "error", "outcome"], REDACTED),
        exempt_fields=["job"],
    ),
    Node(AllowedSearchTerm, ["text"]),
    Node(ApiCall, exempt_fields=["model"]),
]

EDGES = [
    # A reply and the messages in which it was sent are one text.
    Edge(Reply, Relation.MIRRORS, "messages", Message),
    Edge(Message, Relation.STATES, "source_replies", Reply),
    Edge(Reply, Relation.STATES, "question", Message),
    Edge(Reply, Relation.STATES, "changed_memories", Memory),
    Edge(Reply, Relation.STATES, "proposals", DreamingCandidate),
    Edge(Reply, Relation.STATES, "routine", Routine, condition=Q(routine__is_reminder=True)),
    *(
        Edge(model, Relation.STATES, f"{path}cited_{name}", source, is_citation=model is Reply)
        for model, path in REPLY_PATHS
        for name, source in (ITEM_MODELS | {"candidates": DreamingCandidate}).items()
    ),
    *(
        Edge(model, Relation.WAS_SHOWN, f"{path}shown_{name}", source)
        for model, path in REPLY_PATHS
        for name, source in ITEM_MODELS.items()
    ),
    Edge(OutboxMessage, Relation.STATES, "reply", Reply),
    Edge(OutboxMessage, Relation.STATES, "memory", Memory),
    Edge(OutboxMessage, Relation.STATES, "candidate", DreamingCandidate),
    Edge(Routine, Relation.STATES, "source", Message),
    Edge(RoutineState, Relation.STATES, "routine", Routine),
    # Each run passes its state on, so the state can hold what any earlier run posted.
    Edge(RoutineState, Relation.STATES, "routine__replies", Reply),
    Edge(Memory, Relation.STATES, "routine_mutes__routine", Routine),
    *(
        Edge(AllowedSearchTerm, Relation.STATES, f"source_{name}", model)
        for name, model in ITEM_MODELS.items()
    ),
    Edge(JobRun, Relation.WAS_SHOWN, "label", Routine, source_field="name"),
]
