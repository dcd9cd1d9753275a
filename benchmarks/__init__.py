"""Measurements of speed and size, on real servers. docs/performance.md has the results."""
