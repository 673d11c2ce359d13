"""Exports the data as Markdown and JSON Lines, which `ingest` reads back."""

from memory.exports.sync import export_to_directory, is_nightly_export_enabled, run_nightly_export

__all__ = ["export_to_directory", "is_nightly_export_enabled", "run_nightly_export"]
