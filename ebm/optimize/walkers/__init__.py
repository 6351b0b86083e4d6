"""Local search of problems on the CPU, with moves that keep choices, permutations and packings valid."""
