# %% [markdown]
# # 4. CD against PCD
#
# Learning lowers the energy of the data, and raises that of the model's own samples. Good samples are
# dear, so there are two shortcuts:
#
# - **Contrastive divergence** (CD-$k$) starts chains at the data, and runs $k$ sweeps.
# - **Persistent CD** (PCD) goes on from wherever its chains stopped at the last update.
#
# Our data is "bars and stripes", which is small enough to compute the true likelihood.

# %%
import itertools

import matplotlib.pyplot as plt
import numpy as np

import ebm

bars = np.array(list(itertools.product((0, 1), repeat=3)))[:, :, None].repeat(3, axis=2)
data = np.unique(np.concatenate([bars, bars.swapaxes(1, 2)]).reshape(-1, 9), axis=0)
ebm.plot.samples(data, ax=plt.subplots(figsize=(3, 3))[1])
plt.show()

# %% [markdown]
# Train the same RBM three times, by plain gradient ascent. A perfect model gives each of the 14 pictures
# the probability 1/14.

# %%
methods = {"CD-1": ebm.CD(k=1), "CD-10": ebm.CD(k=10), "PCD": ebm.PCD(k=1)}
models, histories = {}, {}
for name, method in methods.items():
    models[name] = ebm.RBM(9, 6)
    histories[name] = ebm.fit(
        models[name],
        np.tile(data, (2000, 1)),
        sampler=method,
        optimizer=ebm.SGD(),
        learning_rate=0.15,
        weight_decay=0,
        epochs=50,
        validation=data,
        validate_every=1,
        seed=0,
    )

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
ebm.plot.training(histories, metric="reconstruction_error", x="updates", ax=left).set_yscale("log")
ebm.plot.training(histories, x="updates", ax=right).set(
    ylim=(-4, -2.55), ylabel="log-likelihood (nats per row)"
)
right.axhline(np.log(1 / 14), color="black", linewidth=0.8, label="perfect")
right.legend()
plt.show()

for name, history in histories.items():
    error, likelihood = history[-1].reconstruction_error, history[-1].validation_log_likelihood
    print(f"{name:<6} error {error:.5f}, log-likelihood {likelihood:.3f}")

# %% [markdown]
# By reconstruction error, all three look perfect. By likelihood, CD-1 is clearly the worst. Reconstruction
# only asks whether a picture survives one trip through the hidden layer, not how probable it is.
#
# ## What went wrong for CD-1?

# %%
ebm.plot.probabilities(models, data, ax=plt.subplots(figsize=(10, 4), layout="constrained")[1])
plt.show()

# %% [markdown]
# A chain that starts at one picture and takes one sweep hardly ever reaches another. So CD-1 cannot notice
# that some pictures have far too much probability and others too little. PCD does the same work per update,
# but its chains have had the whole run to travel.
#
# PCD has a weakness of its own. As the weights grow, chains move between valleys ever more rarely. Watch four
# chains count their black pixels, in the trained model and in the same model made three times as hot.

# %%
_, axes = plt.subplots(1, 2, figsize=(11, 3.5), sharey=True, layout="constrained")
worth = {}
for ax, temperature in zip(axes, (1, 3), strict=True):
    chains = ebm.sample(
        models["PCD"], 800, sampler=ebm.Gibbs(), n_chains=4, thin=1, beta=1 / temperature, seed=0
    )
    black = chains.visible.sum(axis=1)
    worth[temperature] = chains.ess(black)
    ebm.plot.mixing(chains, black, ax=ax).set(xlabel=f"sweep at T = {temperature}", ylabel="black pixels")
plt.show()

# %% [markdown]
# Chains that agree have an R-hat near 1. When they stay apart like those on the left, PCD needs a small
# learning rate, more sweeps, or help from hotter chains.
#
# ## Exercises
#
# 1. Raise `learning_rate` to 1. Which method suffers most, and why? Add
#    `ebm.PCD(sampler=ebm.ParallelTempering())` to `methods`, with fewer epochs, and see whether it helps.
# 2. Build an RBM with reconstruction error near zero that gives all 512 pictures the same probability.
#    Hint: `ebm.RBM.from_arrays`, nine hidden units, and a multiple of `np.eye(9)`.
