# %% [markdown]
# # 1. Energy and temperature
#
# A Boltzmann machine gives every state $x$ of its units an **energy**, and turns that into a probability:
#
# $$E(x) = -\sum_i b_i x_i - \sum_{i<j} w_{ij} x_i x_j \qquad p(x) = e^{-E(x)/T} / Z$$
#
# Three friends each decide whether to go out (1) or stay in (0). A bias $b$ is a friend's own wish, and a
# weight $w$ is how much two of them like to meet. Ann and Bob get on, and neither gets on with Cy.

# %%
import matplotlib.pyplot as plt
import numpy as np

import ebm

friends = ebm.Model()
friends.add_units("friends", ["Ann", "Bob", "Cy"], ebm.Binary(), bias=[-0.5, -1.0, 1.0])
friends.connect(edges=[("Ann", "Bob", 3.5), ("Ann", "Cy", -1.5), ("Bob", "Cy", -1.0)])

print("Energy if Ann and Bob go out:", friends.energy({"Ann": 1, "Bob": 1, "Cy": 0}))
_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
ebm.plot.graph(friends, ax=left)
ebm.plot.landscape(friends, ax=right)
plt.show()

# %% [markdown]
# On the right are all eight states, written in the order Ann, Bob, Cy. A line is one friend changing their
# mind. 110 is the lowest. 001 is a **local minimum**: every line from it leads up.
#
# ## Temperature
#
# The temperature $T$ says how much energy matters. The library takes its inverse, `beta` $= 1/T$.

# %%
_, axes = plt.subplots(1, 3, figsize=(11, 3), sharey=True, layout="constrained")
for ax, temperature in zip(axes, (0.25, 1, 10), strict=True):
    ebm.plot.probabilities(friends, beta=1 / temperature, ax=ax).set_title(f"T = {temperature}")
plt.show()

# %% [markdown]
# Cold, the lowest state takes nearly everything. Hot, all states are nearly alike.
#
# ## Sampling without Z
#
# $Z$ is a sum over all states, which is hopeless for a hundred units. **Gibbs sampling** does without it.
# It takes one unit at a time, computes its *net input* $b_i + \sum_j w_{ij} x_j$, and turns it on if a
# random *draw* is below $p(1) = 1 / (1 + e^{-\text{net input}/T})$. A *sweep* visits every unit once.

# %%
print(ebm.trace(friends, n_sweeps=3, start=[0, 0, 1], seed=3))

# %% [markdown]
# Some updates raise the energy. That is how the chain visits each state as often as it should.

# %%
samples = ebm.sample(friends, 10_000, sampler=ebm.Gibbs(), seed=0)
ebm.plot.probabilities(friends, samples)
plt.show()

log_z = ebm.log_partition(friends).value
exact = np.exp(-friends.energy([1, 1, 0]) - log_z)
counted = (samples.states == [1, 1, 0]).all(axis=1).mean()
print(f"p(110) is {exact:.3f}; it makes up {counted:.3f} of the samples.")

# %% [markdown]
# ## Exercises
#
# 1. Work out the first three rows of the trace by hand. Then predict p(1) of the first row at $T = 2$, and
#    check it with `ebm.trace(friends, beta=0.5, start=[0, 0, 1])`.
# 2. At which temperature is 110 exactly twice as likely as 001? You do not need $Z$. Check your answer with
#    `ebm.plot.probabilities`.
