"""Simulated annealing of `Chains`, for any model on any device. Its kernels are the samplers'."""
