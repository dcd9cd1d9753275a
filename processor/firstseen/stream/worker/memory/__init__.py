"""Keeping a pipeline going when its claims do not fit in Redis."""
