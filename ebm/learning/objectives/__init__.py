"""What `fit` takes as its `sampler`. Each file has an objective's settings, and the steps that raise it."""
