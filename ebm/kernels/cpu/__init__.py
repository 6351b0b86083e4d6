"""The CPU: vector loops that release the GIL, on a pool of threads."""
