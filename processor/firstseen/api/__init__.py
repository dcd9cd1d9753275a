"""The Python API. Import its names from `firstseen` itself."""
