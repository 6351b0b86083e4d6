"""Energy-based models on any graph: sample, learn and anneal Boltzmann machines."""

import importlib
from typing import Any

_HOMES = {
    "graph.factors": "Factor FactorError",
    "graph.model": "Model",
    "graph.terms": "Edges Term",
    "graph.units": "Binary Categorical Gaussian Spin Unit",
    "inference": "exact",
    "inference.conditionals": "impute marginals Marginals",
    "inference.diagnostics": "r_hat ess",
    "inference.estimate": "Estimate ConvergenceWarning",
    "inference.features": "free_energy reconstruct transform",
    "inference.likelihood": "log_likelihood",
    "inference.mean_field": "mean_field",
    "inference.mixing": "MixingError",
    "inference.partition": "log_partition",
    "inference.pseudolikelihood": "pseudo_log_likelihood",
    "inference.samples": "Samples",
    "inference.sampling": "sample",
    "io.archive": "load save",
    "io.checkpoint": "Checkpoint",
    "io.formats": "read",
    "kernels.chains": "Chains",
    "learning.fit": "DivergenceError fit",
    "learning.history": "History",
    "learning.optimizers": "SGD Adam",
    "models.machines": "RBM BoltzmannMachine",
    "optimize.minimize": "minimize",
    "optimize.quadratic.population": "PopulationSearch",
    "optimize.search": "Interrupted",
    "optimize.solution": "Solution",
    "problems": "Answer Problem",
    "": "problems plot applications testing",
    "networks": "Network fine_tune",
    "models.deep": "DBN DBM",
    "teaching.comparison": "compare",
    "teaching.tracing": "trace",
    "samplers.annealing": "SimulatedAnnealing",
    "samplers.blocks": "BlockGibbs",
    "samplers.conditional": "Conditional Discriminative",
    "samplers.contrastive": "CD PCD",
    "samplers.deterministic": "Exact PseudoLikelihood",
    "samplers.local": "Gibbs Metropolis",
    "samplers.protocol": "Sampler",
    "samplers.tempering": "ParallelTempering",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            if name in ("exact", "problems", "plot", "applications", "testing"):
                return importlib.import_module(f"ebm.{home}.{name}".replace("..", "."))
            return getattr(importlib.import_module(f"ebm.{home}"), name)
    raise AttributeError(name)
