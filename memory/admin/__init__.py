from memory.admin import conversations, diary, dreams, index, memories, system  # noqa: F401
