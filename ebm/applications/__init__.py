"""The classic uses of Boltzmann machines, each ready to fit, ask and save."""

from ebm.applications.audio import spectra
from ebm.applications.classifier import Classifier
from ebm.applications.forecaster import Forecaster
from ebm.applications.memory import AssociativeMemory, Associator
from ebm.applications.recommender import Recommender

__all__ = ["AssociativeMemory", "Associator", "Classifier", "Forecaster", "Recommender", "spectra"]
