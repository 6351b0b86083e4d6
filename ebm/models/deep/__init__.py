"""Stacks of layers: the deep belief network and the deep Boltzmann machine."""

from ebm.models.deep.belief import DBN
from ebm.models.deep.boltzmann import DBM

__all__ = ["DBM", "DBN"]
