"""Annealed importance sampling (Neal, 2001), checked by reverse runs (Burda et al., 2015)."""
