"""What kernels are written with: a vector type, primitives, and the glue to Numba and its cache."""
