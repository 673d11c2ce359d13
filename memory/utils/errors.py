class ApplicationError(Exception):
    """An expected failure. Its message is one sentence, which every interface shows to the user unchanged."""
