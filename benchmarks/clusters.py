"""Default `fit` on data with clusters: the worst of five seeds, judged without the library's inference."""

import functools

import numpy as np
from scipy.special import expit, logsumexp

import ebm
from benchmarks.harness import run_suite, timed

FOUR, TWO, NOISE = (0.6, 0.25, 0.1, 0.05), (0.7, 0.3), 0.05
SEEDS, N_DRAWS = range(5), 20_000


def softplus(x):
    return np.logaddexp(0, x)


def noisy_prototypes(n_bits, shares, seed):
    """2,000 training rows, 1,000 test rows, the prototypes, their shares, and the generator's likelihood."""
    rng = np.random.default_rng(seed)
    prototypes = rng.random((len(shares), n_bits)) < 0.5
    rows = prototypes[rng.choice(len(shares), 3000, p=shares)] ^ (rng.random((3000, n_bits)) < NOISE)
    flips = (rows[2000:, None] != prototypes).sum(axis=2)
    logs = flips * np.log(NOISE) + (n_bits - flips) * np.log(1 - NOISE) + np.log(shares)
    return rows[:2000], rows[2000:], prototypes * 1.0, shares, logsumexp(logs, axis=1).mean()


def importance_sample(fields, rng):
    """Draws from equal parts of independent bits with these fields, and the log of their expected counts."""
    fields = fields.clip(-8, 8)
    draws = 1.0 * (rng.random((N_DRAWS, fields.shape[1])) < expit(rng.choice(fields, N_DRAWS)))
    density = logsumexp(draws @ fields.T - softplus(fields).sum(axis=1), axis=1) - np.log(len(fields))
    return draws, density + np.log(N_DRAWS)


def random_starts(n_bits, rng):
    """They find the modes that lie away from the data."""
    return 1.0 * (rng.random((200, n_bits)) < rng.random((200, 1)))


def judge_rbm(rbm, train, test, rng):
    """The test log-likelihood, and the model as visible means with log weights."""
    weights, a, b = rbm.weights, rbm.visible_bias, rbm.hidden_bias
    if b.size <= 16:
        h, log_counts = 1.0 * (np.arange(2**b.size)[:, None] >> np.arange(b.size) & 1), 0
    else:
        near = train[:200] @ weights + b
        climbing = np.r_[near, 8 * random_starts(b.size, rng) - 4]
        for _ in range(20):
            climbing = expit(expit(climbing) @ weights.T + a) @ weights + b
        h, log_counts = importance_sample(np.r_[near, climbing], rng)
    fields = h @ weights.T + a
    log_weights = h @ b + softplus(fields).sum(axis=1) - log_counts
    by_row = test @ a + softplus(test @ weights + b).sum(axis=1)
    return by_row.mean() - logsumexp(log_weights), expit(fields), log_weights


def judge_any(model, train, test, rng):
    """As `judge_rbm`, without the likelihood."""
    n_visible, bias = train.shape[1], model.local_fields(np.zeros(model.n_units))
    weights = model.local_fields(np.eye(model.n_units)) - bias
    x = np.r_[
        np.pad(1.0 * train[:200], [(0, 0), (0, model.n_units - n_visible)]), random_starts(bias.size, rng)
    ]
    for step in range(30):
        free = slice(n_visible if step < 10 else 0, None)
        x[:, free] = (x + expit(x @ weights + bias))[:, free] / 2
    draws, log_counts = importance_sample(x @ weights + bias, rng)
    return np.nan, draws[:, :n_visible], -model.energy(draws) - log_counts


def worst_of_seeds(name, build, make_data):
    runs = []
    for seed in SEEDS:
        train, test, centres, shares, ideal = make_data(seed)
        model = build()
        seconds, _ = timed(functools.partial(ebm.fit, model, train, seed=seed))
        judge = judge_rbm if isinstance(model, ebm.RBM) else judge_any
        likelihood, visible, log_weights = judge(model, train, test, np.random.default_rng(seed))
        nearest = (visible @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        found = np.bincount(nearest, np.exp(log_weights - logsumexp(log_weights)), len(shares))
        runs.append((likelihood, 100 * (likelihood / ideal - 1), np.abs(found - shares).max(), seconds))
    likelihoods, gaps, errors, seconds = np.transpose(runs)
    return {
        "model": name,
        "log-likelihood": f"{likelihoods.min():.1f}",
        "% below the generator": f"{gaps.max():.1f}",
        "error of a share": f"{errors.max():.3f}",
        "median seconds": np.median(seconds),
    }


def prototypes(data):
    """Random prototypes with 5% of their bits flipped"""
    for name, build, n_bits, shares in [
        ("RBM 200 x 12", lambda: ebm.RBM(200, 12), 200, FOUR),
        ("RBM 400 x 40", lambda: ebm.RBM(400, 40), 400, FOUR),
        ("RBM 1,000 x 12", lambda: ebm.RBM(1000, 12), 1000, FOUR),
        ("RBM 200 x 200", lambda: ebm.RBM(200, 200), 200, FOUR),
        ("Fully connected, 200", lambda: ebm.BoltzmannMachine(200), 200, TWO),
        ("DBM 200-20-10", lambda: ebm.DBM([200, 20, 10]), 200, TWO),
    ]:
        yield worst_of_seeds(name, build, functools.partial(noisy_prototypes, n_bits, shares))


def digits(data):
    """MNIST's zeros and ones, thresholded"""
    split = np.load(data / "learn/mnist.npz")
    train, test = (
        split[f"x_{part}"][split[f"y_{part}"] < 2].reshape(-1, 784) > 127 for part in ("train", "test")
    )
    labels = split["y_train"][split["y_train"] < 2]
    centres, shares = (
        np.array([train[labels == k].mean(axis=0) for k in (0, 1)]),
        np.bincount(labels) / len(labels),
    )
    yield worst_of_seeds(
        "RBM 784 x 16", lambda: ebm.RBM(784, 16), lambda _: (train, test, centres, shares, np.nan)
    )


if __name__ == "__main__":
    run_suite(__doc__, [prototypes, digits])
