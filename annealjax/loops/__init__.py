"""Repeats any pure function of one lane over many lanes. It knows nothing of annealing.

A `loop.Loop` is that function, traced. `choice` picks its backend, and `run.run` takes it through
some steps: on an `Executor`, or as a JAX operation if it is inside a transformation.
"""
