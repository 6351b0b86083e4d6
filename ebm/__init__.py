"""Energy-based models on any graph: sample, learn and anneal Boltzmann machines."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, so that start-up is quick.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
# It needs dimod, which is optional, so `from ebm import *` must not load it.
__all__.remove("ocean")
__dir__ = __all__.copy
