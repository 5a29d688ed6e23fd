"""Runs an annealer on an objective, for many replicas, a chunk of steps at a time."""
