"""Ensembles of Langevin simulated annealing in JAX.

The public names are listed in `__init__.pyi`. Each loads when it is first used, so that the
command line starts without JAX, and a run without xarray or matplotlib.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
