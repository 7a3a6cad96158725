"""Absorbing Markov chains that know their exact values, as Gymnasium environments."""

import lazy_loader

import td_envs.environments.registry  # noqa: F401 - registers the ids

# The names are listed in __init__.pyi. Each loads on first use, so that making an environment
# does not pay for Numba, pandas or DuckDB.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
