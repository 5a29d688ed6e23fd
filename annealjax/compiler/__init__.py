"""Compiles a pure JAX function of one lane into a kernel that repeats it over many lanes.

A `Source` holds jaxprs. `lower` turns them into a program of the `ir`, `passes` improve that, and
a target in `llvm` renders it as text, compiles the text to bytes and loads them.
"""
