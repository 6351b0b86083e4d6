"""The numbers of the random streams of a training run."""

POSITIVE, NEGATIVE, INCOMPLETE, MONITOR, SHUFFLE, JITTER, DROPOUT, DRAWS, PROBES = range(10, 19)
