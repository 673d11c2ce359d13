from memory.utils.errors import ApplicationError


class ClaudeError(ApplicationError):
    """A model call produced no usable response. The message gives the reason."""


class InvalidResponseError(ClaudeError):
    """The API is available, but this response is unusable. Other requests may succeed."""

    # Invalid responses are billed, so background jobs skip their input after two runs of five attempts, plus one.
    MAX_ATTEMPTS = 11
