"""Pictures of models and results, on Matplotlib.

Each function draws on `ax`, or on a new figure, and returns the axes. `animate` returns an animation.
"""

from ebm.plot.animation import animate
from ebm.plot.curves import annealing, autocorrelation, mixing, training
from ebm.plot.distributions import landscape, probabilities
from ebm.plot.images import filters, samples, weights
from ebm.plot.network import graph

__all__ = [
    "animate",
    "annealing",
    "autocorrelation",
    "filters",
    "graph",
    "landscape",
    "mixing",
    "probabilities",
    "samples",
    "training",
    "weights",
]
