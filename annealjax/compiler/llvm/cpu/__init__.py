"""The CPU target: one lane of a loop in each lane of a vector register."""
