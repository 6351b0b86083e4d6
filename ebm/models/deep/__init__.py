"""Stacks of RBMs: the deep belief network and the deep Boltzmann machine."""

from ebm.models.deep.belief import DBN

__all__ = ["DBN"]
