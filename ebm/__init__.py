"""Energy-based models on any graph: sample, learn and anneal Boltzmann machines."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, so that start-up is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
