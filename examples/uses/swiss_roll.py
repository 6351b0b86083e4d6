"""Code the Swiss roll in two numbers, with a 3-100-50-25-10-2 autoencoder that a DBN starts off."""

import matplotlib.pyplot as plt
import numpy as np

import ebm

rng = np.random.default_rng(0)
turn, height = rng.uniform(1.5 * np.pi, 4.5 * np.pi, 4000), rng.uniform(0, 21, 4000)
train, test = np.split(np.c_[turn * np.cos(turn), height, turn * np.sin(turn)], [3000])

dbn = ebm.DBN([3, 100, 50, 25, 10, 2], ebm.Gaussian(), top_units=ebm.Gaussian())
ebm.fit(dbn, train, sampler=ebm.CD(), epochs=20, seed=0)
autoencoder = dbn.autoencoder()
ebm.fine_tune(autoencoder, train, epochs=200, learning_rate=0.02, seed=0)

thinnest = np.linalg.eigh(np.cov(train.T)).eigenvectors[:, 0]
errors = {
    "PCA": np.mean(((test - train.mean(axis=0)) @ thinnest) ** 2),
    "autoencoder": np.square(autoencoder.predict(test) - test).sum(axis=1).mean(),
}
print(*(f"{name}: squared error {error:.2f}" for name, error in errors.items()), sep="\n")

plt.colorbar(plt.scatter(*autoencoder.encode(test).T, c=turn[3000:], s=8), label="angle along the roll")
plt.gca().set(xlabel="code unit 1", ylabel="code unit 2")
plt.show()
