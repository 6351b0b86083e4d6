"""A sampler of your own: Gibbs sweeps, plus a move that turns every spin over at once."""

from dataclasses import dataclass

import networkx as nx
import numpy as np

import ebm
from ebm.testing import check_sampler


@dataclass(frozen=True)
class Mirror:
    """Lets a magnet jump between its two modes. It needs spins."""

    def advance(self, chains, betas):
        for beta in betas:
            ebm.Gibbs().advance(chains, beta[None])
            old = chains.states
            # Proposing it only half of the time keeps a symmetric model from flipping like a clock.
            proposed = chains.free & (chains.rng.random((chains.n_chains, 1)) < 0.5)
            new = np.where(proposed, -old, old)
            cost = beta * (chains.model.energy(new) - chains.model.energy(old))
            accepted = cost < chains.rng.exponential(size=chains.n_chains)
            chains.states = np.where(accepted[:, None], new, old)


small = ebm.Model.from_ising({0: 0.3}, {(0, 1): -2.0, (1, 2): -2.0, (0, 2): 0.5})
check_sampler(Mirror(), [small])

graph = nx.grid_2d_graph(6, 6, periodic=True)
nx.set_node_attributes(graph, 0.02, "bias")
magnet = ebm.Model.from_networkx(graph)
print(f"exact magnetisation: {ebm.marginals(magnet).means.mean():.2f}")
for sampler in (ebm.Gibbs(), Mirror()):
    samples = ebm.sample(magnet, 5000, sampler=sampler, burn_in=200, seed=0)
    magnetisation = samples.states.mean(axis=1)
    print(f"{sampler}: {magnetisation.mean():.2f}, R-hat {samples.r_hat(magnetisation):.2f}")
