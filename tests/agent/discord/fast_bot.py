"""The real bot without discord.py's delays, and with the state that tests wait for."""

import asyncio

from agent.discord.bot import Bot

# The names of the tasks in which discord.py runs event and interaction handlers.
HANDLER_TASK_PREFIXES = (
    "discord.py: on_",
    "CommandTree-invoker",
    "discord-ui-dynamic-item",
    "discord-ui-modal-dispatch",
    "discord-ui-view-dispatch",
)
# These coroutines also run while the bot is idle.
BACKGROUND_COROUTINE_NAMES = (
    "poll_forever",
    "skip_polling",
    "check_history_forever",
    "_retry_catch_up_forever",
)


class FastTestBot(Bot):
    def __init__(self):
        super().__init__(guild_ready_timeout=0.02)

    async def before_identify_hook(self, shard_id, *, initial=False):
        """Skip discord.py's five-second delay before a new session."""

    @property
    def caught_up(self):
        return self._is_caught_up

    def is_online(self):
        return self._online.is_set()

    def is_typing(self):
        # Copied, because this is called from another thread.
        return any(task.get_coro().__name__ == "_show_typing" for task in list(self._tasks))

    def is_idle(self):
        return self.is_online() and all(
            task.get_coro().__name__ in BACKGROUND_COROUTINE_NAMES
            for task in asyncio.all_tasks()
            if task in self._tasks or task.get_name().startswith(HANDLER_TASK_PREFIXES)
        )
