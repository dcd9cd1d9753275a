"""Runs one job on each server, Python and library version that firstseen claims."""
