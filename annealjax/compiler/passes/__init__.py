"""Each pass takes a program and returns a better one, and leaves its input as it was."""
