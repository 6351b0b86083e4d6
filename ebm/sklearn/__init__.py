"""Estimators for scikit-learn: a faster `BernoulliRBM`, and deep belief networks."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        'ebm.sklearn needs scikit-learn: in the ebm folder, run `pip install ".[sklearn]"`'
    ) from error

from ebm.sklearn.deep import DBNClassifier, DBNRegressor, DBNTransformer
from ebm.sklearn.rbm import BernoulliRBM

__all__ = ["BernoulliRBM", "DBNClassifier", "DBNRegressor", "DBNTransformer"]
