"""The fastest peer for RBM training and sampling: float32 NumPy on BLAS, with nothing else in the loop."""

import numpy as np


class PlainRBM:
    def __init__(self, n_visible, n_hidden, n_chains):
        self.rng = np.random.default_rng(0)
        self.weights = self.rng.normal(0, 0.01, (n_visible, n_hidden)).astype(np.float32)
        self.visible_bias, self.hidden_bias = np.zeros(n_visible, np.float32), np.zeros(n_hidden, np.float32)
        self.hidden = np.zeros((n_chains, n_hidden), np.float32)

    @staticmethod
    def means(states, weights, bias):
        # In place, and through tanh, which NumPy vectorises better than a logistic function.
        fields = states @ weights
        fields += bias
        fields *= 0.5
        np.tanh(fields, out=fields)
        fields *= 0.5
        fields += 0.5
        return fields

    def draw(self, means):
        return (self.rng.random(means.shape, dtype=np.float32) < means).astype(np.float32)

    def gibbs(self, n_sweeps):
        for _ in range(n_sweeps):
            visible = self.draw(self.means(self.hidden, self.weights.T, self.visible_bias))
            means = self.means(visible, self.weights, self.hidden_bias)
            self.hidden = self.draw(means)
        return visible, means

    def epoch(self, data, k=1, rate=0.02, persistent=True):
        size = len(self.hidden)
        rate = np.float32(rate / size)
        for first in range(0, len(data) - size + 1, size):
            batch = data[first : first + size]
            seen = self.means(batch, self.weights, self.hidden_bias)
            if not persistent:
                self.hidden = self.draw(seen)
            visible, dreamt = self.gibbs(k)
            hidden = np.concatenate([rate * seen, -rate * dreamt])
            self.weights += np.concatenate([batch, visible]).T @ hidden
            self.visible_bias += rate * (batch - visible).sum(axis=0)
            self.hidden_bias += hidden.sum(axis=0)
