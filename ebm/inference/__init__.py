"""Questions about a model's distribution: samples, log Z, likelihoods and marginals."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["exact"])[0]
