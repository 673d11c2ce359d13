"""A state machine that checks audiences and forgetting against an independent model."""
