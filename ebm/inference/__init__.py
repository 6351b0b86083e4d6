"""Questions about a model's distribution: samples, log Z, likelihoods and marginals."""
