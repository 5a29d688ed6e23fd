"""Repeats any pure function of one lane over many lanes. It knows nothing of annealing."""
