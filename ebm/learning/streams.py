"""The numbers of the random streams of a training run."""

POSITIVE, NEGATIVE, INCOMPLETE, MONITOR, SHUFFLE, INITIAL_WEIGHTS, DROPOUT, DRAWS, PROBES = range(10, 19)
