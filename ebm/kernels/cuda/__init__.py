"""CUDA: the same updates under GPU loops. Nothing here is imported until it is asked for."""
