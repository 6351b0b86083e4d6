"""A conditional RBM forecasts the Lorenz system, seen through noise."""

import numpy as np
from scipy.integrate import odeint

from ebm.applications import Forecaster


def lorenz(point, _):
    x, y, z = point
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


series = odeint(lorenz, [1, 1, 20], np.arange(3000) / 10) + np.random.default_rng(0).normal(0, 0.2, (3000, 3))
past, future = series[:2500], series[2500:]
forecaster = Forecaster(order=3).fit(past, seed=0)

guesses = {"last value": future[2:-1], "conditional RBM": forecaster.predict(future, seed=0)[3:]}
errors = {name: np.sqrt(np.mean((guess - future[3:]) ** 2)) for name, guess in guesses.items()}
print(*(f"{name}: off by {error:.2f} one step ahead" for name, error in errors.items()), sep="\n")
print("The next three steps:", forecaster.forecast(past, 3, seed=0).round(1), sep="\n")
print("What came:", future[:3].round(1), sep="\n")
