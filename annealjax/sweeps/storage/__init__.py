"""Sweeps on disk, which can be resumed and shared among hosts."""
