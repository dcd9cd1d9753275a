"""Measuring the duplicates in topics or files, and suggesting a key. docs/profile.md explains each figure."""
