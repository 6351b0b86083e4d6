# %% [markdown]
# # 2. Hopfield descent against annealing
#
# Many hard problems come down to finding the state of lowest energy. Here is a small one: twelve spins
# (units that are -1 or +1) with random weights, which cannot all be satisfied at once.

# %%
import matplotlib.pyplot as plt
import numpy as np

import ebm

rng = np.random.default_rng(1)
glass = ebm.Model.from_ising(np.zeros(12), np.triu(rng.normal(size=(12, 12)), 1))
lowest = ebm.exact.ground_state(glass).energy
print(f"The lowest of all 4,096 energies is {lowest:.2f}.")

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
ebm.plot.graph(glass, ax=left)
ebm.plot.landscape(glass, ax=right)
plt.show()

# %% [markdown]
# Flipping every spin changes nothing, so the picture is symmetric.
#
# A **Hopfield network** flips a unit only if that lowers the energy: it is a Boltzmann machine at
# temperature zero. It comes to rest at one of the triangles, and then nothing can move it.
#
# **Simulated annealing** starts hot and cools slowly. A flip that raises the energy by $\Delta E$ is taken
# with probability $e^{-\Delta E / T}$, so early on the chain can climb out of a shallow valley.
# Follow both from the same start.

# %%
descent = ebm.SimulatedAnnealing(n_sweeps=40, beta_range=(np.inf, np.inf))
annealing = ebm.SimulatedAnnealing(n_sweeps=40, beta_range=(0.2, 3))

paths = {
    "descent": ebm.trace(glass, sampler=descent, start=np.ones(12), seed=0),
    "annealing": ebm.trace(glass, sampler=annealing, start=np.ones(12), seed=0),
}
ax = ebm.plot.annealing(paths)
ax.axhline(lowest, color="black", linewidth=0.8, label="lowest energy")
ax.legend()
plt.show()

# %% [markdown]
# One run proves little. Start 1,000 chains at random, and count those that end at the lowest energy.


# %%
def success(sampler):
    ends = ebm.minimize(glass, sampler=sampler, n_chains=1000, seed=0).chain_energies
    return np.mean(ends < lowest + 0.001)


rates = {"descent": success(descent)}
for n_sweeps in (10, 100, 1000):
    rates[f"annealing, {n_sweeps} sweeps"] = success(ebm.SimulatedAnnealing(n_sweeps, beta_range=(0.2, 10)))
for name, rate in rates.items():
    print(f"{name:<24}{rate:5.0%}")

# %% [markdown]
# The slower the cooling, the surer the result. More time does nothing for descent.
#
# ## When getting stuck is the point
#
# Hopfield used the valleys as memories. Weights $w_{ij} = \sum_p x^p_i x^p_j$ dig one at each pattern $x^p$,
# and descent then repairs a damaged copy.

# %%
letters = [
    "#######...#......#......#......#......#......#...",
    "#.....##.....##.....#########.....##.....##.....#",
]
patterns = np.array([[1 if pixel == "#" else -1 for pixel in letter] for letter in letters])
memory = ebm.Model.from_ising(np.zeros(49), -np.triu(patterns.T @ patterns, 1))

damaged = patterns[0].copy()
damaged[rng.choice(49, 9, replace=False)] *= -1
recalled = ebm.trace(memory, 3, sampler=ebm.Metropolis(), beta=np.inf, start=damaged).states[-1]

_, axes = plt.subplots(1, 3, figsize=(7, 2.6), layout="constrained")
for ax, state, name in zip(
    axes, (patterns[0], damaged, recalled), ("stored", "damaged", "recalled"), strict=True
):
    ebm.plot.samples(state, ax=ax).set_xlabel(name)
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. Descent stops after a few sweeps, so it can be restarted many times for the price of one slow anneal.
#    Which is the better use of 100 sweeps here? Try again with 100 spins, taking `lowest` from
#    `ebm.minimize(glass, time_limit=1).energy`.
# 2. Store more and more random patterns in `memory`. How many fit before recall fails? Divide that by 49.
