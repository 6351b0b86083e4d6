"""Find the constraints that a QUBO or a program over bits encodes, and search with moves that keep them."""
