"""Energy-based models on any graph: sample, learn and anneal Boltzmann machines."""

import importlib
from typing import TYPE_CHECKING, Any

from ebm import applications, problems
from ebm.graph.factors import Factor, FactorError
from ebm.graph.model import Model
from ebm.graph.terms import Edges, Term
from ebm.graph.units import Binary, Categorical, Gaussian, Spin, Unit
from ebm.inference import exact
from ebm.inference.conditionals import Marginals, impute, marginals
from ebm.inference.diagnostics import ess, r_hat
from ebm.inference.estimate import ConvergenceWarning, Estimate
from ebm.inference.features import free_energy, reconstruct, transform
from ebm.inference.likelihood import log_likelihood
from ebm.inference.mean_field import mean_field
from ebm.inference.mixing import MixingError
from ebm.inference.partition import log_partition
from ebm.inference.pseudolikelihood import pseudo_log_likelihood
from ebm.inference.samples import Samples
from ebm.inference.sampling import sample
from ebm.io.archive import load, save
from ebm.io.checkpoint import Checkpoint
from ebm.io.formats import read
from ebm.kernels.chains import Chains
from ebm.learning.fit import DivergenceError, fit
from ebm.learning.history import History
from ebm.learning.optimizers import SGD, Adam
from ebm.models.deep import DBM, DBN
from ebm.models.machines import RBM, BoltzmannMachine
from ebm.networks import Network, fine_tune
from ebm.optimize.minimize import minimize
from ebm.optimize.quadratic.population import PopulationSearch
from ebm.optimize.search import Interrupted
from ebm.optimize.solution import Solution
from ebm.problems import Answer, Problem
from ebm.samplers.annealing import SimulatedAnnealing
from ebm.samplers.conditional import Conditional, Discriminative
from ebm.samplers.contrastive import CD, PCD
from ebm.samplers.deterministic import Exact, PseudoLikelihood
from ebm.samplers.local import Gibbs, Metropolis
from ebm.samplers.protocol import Sampler
from ebm.samplers.tempering import ParallelTempering
from ebm.teaching.tracing import trace

if TYPE_CHECKING:
    from ebm import plot, testing
    from ebm.teaching.comparison import compare

__all__ = [
    "CD",
    "DBM",
    "DBN",
    "PCD",
    "RBM",
    "SGD",
    "Adam",
    "Answer",
    "Binary",
    "BoltzmannMachine",
    "Categorical",
    "Chains",
    "Checkpoint",
    "Conditional",
    "ConvergenceWarning",
    "Discriminative",
    "DivergenceError",
    "Edges",
    "Estimate",
    "Exact",
    "Factor",
    "FactorError",
    "Gaussian",
    "Gibbs",
    "History",
    "Interrupted",
    "Marginals",
    "Metropolis",
    "MixingError",
    "Model",
    "Network",
    "ParallelTempering",
    "PopulationSearch",
    "Problem",
    "PseudoLikelihood",
    "Sampler",
    "Samples",
    "SimulatedAnnealing",
    "Solution",
    "Spin",
    "Term",
    "Unit",
    "applications",
    "compare",
    "ess",
    "exact",
    "fine_tune",
    "fit",
    "free_energy",
    "impute",
    "load",
    "log_likelihood",
    "log_partition",
    "marginals",
    "mean_field",
    "minimize",
    "plot",
    "problems",
    "pseudo_log_likelihood",
    "r_hat",
    "read",
    "reconstruct",
    "sample",
    "save",
    "testing",
    "trace",
    "transform",
]


def __getattr__(name: str) -> Any:
    """Matplotlib takes longer to import than all the rest, so what needs it waits until it is used."""
    if name == "compare":
        return importlib.import_module("ebm.teaching.comparison").compare
    if name in ("plot", "testing"):
        return importlib.import_module(f"ebm.{name}")
    raise AttributeError(f"module 'ebm' has no attribute {name!r}")
