# %% [markdown]
# # 5. From the RBM to the DBN and the DBM
#
# An RBM makes a picture in two steps: choose the hidden units from $p(h)$, then the visible ones from
# $p(v \mid h)$. A **deep belief network** (DBN) keeps the second step, and trains another RBM to do the first
# one better. We train the first RBM by CD-1, whose uneven probabilities (lesson 4) leave room for that.

# %%
import itertools

import matplotlib.pyplot as plt
import numpy as np

import ebm

bars = np.array(list(itertools.product((0, 1), repeat=3)))[:, :, None].repeat(3, axis=2)
data = np.unique(np.concatenate([bars, bars.swapaxes(1, 2)]).reshape(-1, 9), axis=0)
rows = np.tile(data, (100, 1))

dbn = ebm.DBN([9, 6, 6])
first = {"sampler": ebm.CD(k=1), "optimizer": ebm.SGD(), "learning_rate": 0.5, "epochs": 1000}
ebm.fit(dbn, rows, layers=[first, {"sampler": ebm.PCD(k=10), "epochs": 300}], seed=1)
rbm = dbn.layers[0]

scores = {
    "first RBM alone": ebm.log_likelihood(rbm, data).value,
    "DBN, lower bound": ebm.log_likelihood(dbn, data).value,
    "DBN, exact": ebm.log_likelihood(dbn.to_model(), data).value,
    "a perfect model": np.log(1 / 14),
}
for name, value in scores.items():
    print(f"{name:<18}{value:.3f} nats per picture")

# %% [markdown]
# The second layer raised the likelihood without touching the first layer's weights. It gains most where
# the first RBM is poor, and nothing where that is nearly perfect: try other seeds. For a large DBN only the
# lower bound can be had; this one is small enough to check it.
#
# ## The same weights, undirected
#
# In a DBN only the top two layers form a Boltzmann machine. Below them, influence runs one way: down.
# In a **deep Boltzmann machine** (DBM) every edge is undirected, so the middle layer hears from both sides.
# Copy the DBN's parameters into one.

# %%
copied = ebm.Model()
v = copied.add_units("v", 9, bias=rbm.visible_bias)
h1 = copied.add_units("h1", 6, hidden=True, bias=dbn.top.visible_bias)
h2 = copied.add_units("h2", 6, hidden=True, bias=dbn.top.hidden_bias)
copied.connect(v, h1, weights=rbm.weights)
copied.connect(h1, h2, weights=dbn.top.weights)

_, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
ebm.plot.graph(dbn, ax=axes[0]).set_title("DBN: an RBM over a directed layer")
ebm.plot.graph(copied, ax=axes[1]).set_title("DBM: all undirected")
plt.show()

scores["copied"] = ebm.log_likelihood(copied, data).value
print(f"The same weights as a DBM: {scores['copied']:.3f} nats per picture")

# %% [markdown]
# The pictures are alike, but the distributions are not. A DBM has to be trained as one: all layers at once.
# Its hidden units depend on each other even when the data is clamped, so the RBM's exact positive phase is
# lost, and an approximation (mean field) takes its place.

# %%
dbm = ebm.DBM([9, 6, 6])
ebm.fit(dbm, rows, sampler=ebm.PCD(k=10), epochs=300, seed=0)
scores["DBM"] = ebm.log_likelihood(dbm, data).value
print(f"A DBM trained as a DBM: {scores['DBM']:.3f} nats per picture")

_, axes = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
for ax, (name, model) in zip(axes, {"first RBM": rbm, "DBN": dbn, "DBM": dbm}.items(), strict=True):
    ebm.plot.samples(ebm.sample(model, 36, seed=0), ax=ax).set_title(name)
plt.show()

# %% [markdown]
# | | RBM | DBN | DBM |
# |---|---|---|---|
# | Training | one layer | one RBM at a time | all layers at once |
# | Hidden units given data | exact, one pass | approximate, one pass up | approximate, repeated passes |
# | Sampling | Gibbs | Gibbs at the top, then one pass down | Gibbs, odd and even layers in turn |
#
# ## Exercises
#
# 1. Train the first layer by `ebm.PCD(k=10)` too. How much does the second layer add now? Why?
# 2. Repeat lesson 3's test of independence on `dbm`: clamp a picture, and see whether one unit of "h1" tells
#    you about another. What else must you clamp to make them independent?
