"""A fully connected Boltzmann machine as a memory: it mends patterns, and maps inputs to outputs."""

import numpy as np

from ebm.applications import AssociativeMemory, Associator

letters = ["#####..#....#....#....#..", "#...##...#######...##...#", "#....#....#....#....#####"]
patterns = np.array([[pixel == "#" for pixel in letter] for letter in letters], dtype=float)
memory = AssociativeMemory().fit(patterns, seed=0)

damaged = patterns[1].copy()
damaged[15:] = np.nan  # unknown
damaged[2] = 1  # wrong
mended = memory.recall(damaged, seed=0)
for before, after in zip(damaged.reshape(5, 5), mended.reshape(5, 5), strict=True):
    print(
        *("".join({0: ".", 1: "#"}.get(pixel, "?") for pixel in row) for row in (before, after)), sep="  ->  "
    )

bits = [[0, 0], [0, 1], [1, 0], [1, 1]]
xor = Associator(n_hidden=4).fit(bits, [[0], [1], [1], [0]], seed=0).predict(bits, seed=0).ravel()
print("XOR:", xor)

# Four inputs reach four outputs through two hidden units alone, which must find a binary code.
copies = Associator(n_hidden=2, direct=False).fit(np.eye(4), np.eye(4), seed=0).predict(np.eye(4), seed=0)
print("The 4-2-4 encoder:", copies, sep="\n")
