"""TD(C_tk) agents, their baselines, their theory, and experiments that score them."""

import lazy_loader

# The names are listed in __init__.pyi. Each loads on first use, so that the command line
# starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
