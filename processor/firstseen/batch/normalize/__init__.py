"""Cells that repeat, moved to a lookup table and back. Each keeps its spelling, so the table returns byte for byte."""
