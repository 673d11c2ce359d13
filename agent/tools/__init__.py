"""The tools that Claude can call."""

from agent.tools.base import Tool, handle_tool_use, tool
from agent.tools.memory_forget import forget_items
from agent.tools.memory_read import read_memory, search_memory
from agent.tools.memory_review import decide_proposal, list_waiting, manage_memory
from agent.tools.memory_write import expire_statement, remember_statement, revise_statement
from agent.tools.routines import change_routine, list_routines, schedule_routine
from agent.turn import Turn

CHAT_TOOLS: tuple[Tool[Turn], ...] = (
    search_memory,
    read_memory,
    remember_statement,
    revise_statement,
    expire_statement,
    list_waiting,
    decide_proposal,
    manage_memory,
    forget_items,
    schedule_routine,
    list_routines,
    change_routine,
)

__all__ = [
    "CHAT_TOOLS",
    "Tool",
    "forget_items",
    "handle_tool_use",
    "read_memory",
    "remember_statement",
    "search_memory",
    "tool",
]
