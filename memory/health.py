"""Problem reporting. The code that detects a problem reports it with a fix, and clears it on recovery."""

import logging
from enum import StrEnum

from memory.models import Problem

logger = logging.getLogger(__name__)


# The worker sends problems whose key has this prefix to the owner by DM.
URGENT_KEY_PREFIX = "urgent:"


class ProblemKey(StrEnum):
    """Values of `Problem.key`. They are stored, and `status --json` prints them."""

    CLAUDE = "claude"
    DATA_LOSS = "urgent:loss"
    DISCORD_CONNECTION = "discord:connection"
    DISCORD_DM = "discord:dm"
    DISCORD_GUILD = "discord:server"
    DRAFT_DIARY = "draft"
    EMBEDDER = "embedder"
    EMBEDDING_MODEL = "embedding-model"
    EXPORT = "export"
    # Urgent, because a routine without its tools may conclude that it has nothing to report.
    MCP_CONFIG = "urgent:mcp"
    NO_API_KEY = "no-api-key"
    NO_BOT = "no-bot"
    NO_DISCORD_TOKEN = "no-discord-token"
    NO_WORKER = "no-worker"
    SPENDING_CAP = "cap"
    WEB_SEARCH = "web-search"
    # Prefixes, followed by the name or id of what the problem concerns.
    DISCORD_PERMISSION_PREFIX = "discord:permission:"
    JOB_PREFIX = "job:"
    MCP_SERVER_PREFIX = "mcp:"


def report_problem(key: str, message: str, fix: str) -> None:
    """Store and log the problem `key`, unless it is already stored with the same `message` and `fix`."""
    if not Problem.objects.filter(key=key, message=message, fix=fix).exists():
        Problem.objects.update_or_create(key=key, defaults={"message": message, "fix": fix})
        logger.warning("%s %s", message, fix)


def clear_problem(key: str) -> None:
    problems = Problem.objects.filter(key=key)
    # Read first: this runs on hot paths, where an unconditional DELETE would wait for the write lock.
    if problems.exists():
        problems.delete()
