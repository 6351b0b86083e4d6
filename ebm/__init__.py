"""Energy-based models on any graph: sample, learn and anneal Boltzmann machines."""

from ebm.graph.factors import Factor, FactorError
from ebm.graph.model import Model
from ebm.graph.terms import Edges, Term
from ebm.graph.units import Binary, Categorical, Gaussian, Spin, Unit
from ebm.inference.mixing import MixingError
from ebm.inference.samples import Samples
from ebm.inference.sampling import sample
from ebm.io.archive import load, save
from ebm.io.formats import read
from ebm.kernels.chains import Chains
from ebm.models.machines import RBM, BoltzmannMachine
from ebm.optimize.minimize import minimize
from ebm.optimize.search import Interrupted
from ebm.optimize.solution import Solution
from ebm.samplers.annealing import SimulatedAnnealing
from ebm.samplers.contrastive import CD, PCD
from ebm.samplers.local import Gibbs, Metropolis
from ebm.samplers.protocol import Sampler
from ebm.samplers.tempering import ParallelTempering
