"""The two forms of program: unrolled into scalars, or rolled into loops over arrays."""
