"""Measurements of annealjax beside its peers. Run each with `python -m benchmarks.NAME`."""
