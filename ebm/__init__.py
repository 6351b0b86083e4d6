"""Energy-based models on any graph: sample, learn and anneal Boltzmann machines."""

from ebm.graph.factors import Factor, FactorError
from ebm.graph.model import Model
from ebm.graph.terms import Edges, Term
from ebm.graph.units import Binary, Categorical, Gaussian, Spin, Unit
from ebm.models.machines import RBM, BoltzmannMachine
