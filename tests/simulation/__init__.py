"""Simulate months of use against the real server, with fault injection. See docs/testing.md."""
