"""Text embedding with llama.cpp. This package does not import Django, so a worker process starts quickly."""

from pathlib import Path

# The working directory in which `python -m memory.embedding.<module>` works, even if opoo is not installed.
PROJECT_ROOT = Path(__file__).parents[2]
