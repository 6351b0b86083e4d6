"""Kernels for ground states of spins without a field, which is what any quadratic problem amounts to.

A state of 32 replicas is one word per spin, a bit for each, set for +1.
"""
