"""The ways to take an ensemble through a chunk of steps."""
