# %% [markdown]
# # 3. The Boltzmann machine and the RBM
#
# In these four rows the third bit is the XOR of the other two. We train three machines to produce them.

# %%
import matplotlib.pyplot as plt
import numpy as np

import ebm

data = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])
machines = {
    "visible only": ebm.BoltzmannMachine(3),
    "full BM": ebm.BoltzmannMachine(3, 4),
    "RBM": ebm.RBM(3, 4),
}

_, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
for ax, (name, model) in zip(axes, machines.items(), strict=True):
    ebm.fit(model, np.tile(data, (250, 1)), sampler=ebm.PCD(k=10), epochs=300, learning_rate=0.02, seed=0)
    ebm.plot.graph(model, max_weight=5, ax=ax).set_title(name)
plt.show()

# %% [markdown]
# ## Hidden units add power
#
# The **KL divergence** says how far a machine is from the data; 0 is perfect. Each row has probability 1/4,
# so it is $\log(1/4)$ less the mean log-likelihood.

# %%
kl = {name: np.log(1 / 4) - ebm.log_likelihood(model, data).value for name, model in machines.items()}
for name, value in kl.items():
    print(f"{name:<14}KL = {value:.3f}")
ebm.plot.probabilities(machines, data)
plt.show()

# %% [markdown]
# Weights join pairs, and every *pair* of these columns looks like two fair coins. So the visible-only
# machine can do no better than coins, at $\ln 2 = 0.693$. Hidden units can tie all three together.
#
# ## The restriction makes them cheap
#
# A weight learns by
#
# $$\Delta w_{ij} \propto \langle x_i x_j \rangle_\text{data} - \langle x_i x_j \rangle_\text{model}$$
#
# The first average, the **positive phase**, needs the hidden units given a row of data.
# So clamp a row, and ask: does knowing hidden unit h0 tell us anything about the others?

# %%
shift = {}
for name in ("full BM", "RBM"):
    model = machines[name]
    row = {model.groups["v"]: [0, 1, 1]}
    if_off, if_on = (ebm.exact.marginals(model, clamp=row | {("h", 0): value})[4:] for value in (0, 1))
    shift[name] = np.abs(if_on - if_off).max()
    print(f"{name:<8} p(h1), p(h2), p(h3) if h0 is off: {if_off.round(4)}, if on: {if_on.round(4)}")

# %% [markdown]
# In the RBM it tells us nothing: the hidden units are **independent given the data**, so the positive phase
# is one sigmoid per unit, with no sampling.
#
# For the same reason a whole layer can be redrawn at once. Below, units with the same `block` number do not
# affect each other.

# %%
for name in ("full BM", "RBM"):
    sweep = ebm.trace(machines[name], seed=0)
    print(f"{name:<8} blocks of one sweep: {[step.block for step in sweep]}")

# %% [markdown]
# The RBM needs two steps at any size, and each is a matrix product. `ebm compare` in a terminal writes a page
# where you can step through both machines.
#
# ## Exercises
#
# 1. Replace XOR by AND: 000, 010, 100, 111. Predict whether the visible-only machine can learn it, then try.
# 2. How few hidden units does each machine need for XOR? Use `sampler=ebm.Exact()` and several seeds, since
#    training can stall.
