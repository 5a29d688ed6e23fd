"""Measurements of annealjax beside its peers. Run each with `python -m benchmarks.NAME`."""

import os

# A first call is timed with an empty disk cache, unless a benchmark gives it one.
os.environ.setdefault("ANNEALJAX_CACHE", "off")
