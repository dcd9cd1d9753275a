"""Faults on real servers under load, and an independent count of what each one loses and repeats."""
