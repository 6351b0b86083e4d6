from . import applications, plot, problems, testing
from . import ocean as ocean
from .graph.factors import Factor, FactorError
from .graph.model import Model
from .graph.terms import Edges, Term
from .graph.units import Binary, Categorical, Gaussian, Spin, Unit
from .inference import exact
from .inference.conditionals import Marginals, impute, marginals
from .inference.diagnostics import ess, r_hat
from .inference.estimate import ConvergenceWarning, Estimate
from .inference.features import free_energy, reconstruct, transform
from .inference.likelihood import log_likelihood
from .inference.mean_field import mean_field
from .inference.mixing import MixingError
from .inference.partition import log_partition
from .inference.pseudolikelihood import pseudo_log_likelihood
from .inference.samples import Samples
from .inference.sampling import sample
from .io.formats import read
from .io.saving.archive import load, save
from .io.saving.checkpoint import Checkpoint
from .kernels.chains import Chains
from .learning.fit import fit
from .learning.history import History
from .learning.loop import DivergenceError
from .learning.objectives.conditional import Conditional
from .learning.objectives.contrastive import CD, PCD
from .learning.objectives.discriminative import Discriminative
from .learning.objectives.formulas import Exact, PseudoLikelihood
from .learning.optimizers import SGD, Adam
from .models.deep import DBM, DBN
from .models.machines import RBM, BoltzmannMachine
from .networks import Network, fine_tune
from .optimize.minimize import minimize
from .optimize.population.method import PopulationSearch
from .optimize.results import Interrupted, Solution
from .problems import Answer, Problem
from .samplers.annealing import SimulatedAnnealing
from .samplers.clusters import SwendsenWang
from .samplers.jumps import ModeJumps
from .samplers.local import Gibbs, Metropolis
from .samplers.protocol import Sampler
from .samplers.tempering import ParallelTempering
from .teaching.comparison import compare
from .teaching.tracing import trace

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
    "ModeJumps",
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
    "SwendsenWang",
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
