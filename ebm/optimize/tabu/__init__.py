"""Tabu search on a dense matrix, for models of binary and spin units without factors."""
