"""The NVIDIA target: one thread, or a team of threads, for each lane of a loop."""
