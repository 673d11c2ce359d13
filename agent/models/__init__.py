from agent.models.jobs import JobRun, OutboxMessage
from agent.models.replies import ApiCall, Reply
from agent.models.routines import MuteKind, Routine, RoutineMute, RoutineState
from agent.models.search_terms import AllowedSearchTerm

__all__ = [
    "AllowedSearchTerm",
    "ApiCall",
    "JobRun",
    "MuteKind",
    "OutboxMessage",
    "Reply",
    "Routine",
    "RoutineMute",
    "RoutineState",
]
