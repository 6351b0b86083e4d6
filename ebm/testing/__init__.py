"""Checks for your own unit type, term or sampler. Each raises `AssertionError` and says what is wrong.

A statistical comparison rejects correct code with a probability of one in a million.
"""

from ebm.testing.samplers import check_sampler
from ebm.testing.terms import check_term
from ebm.testing.units import check_unit

__all__ = ["check_sampler", "check_term", "check_unit"]
