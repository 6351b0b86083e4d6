"""Finding states of low energy."""
