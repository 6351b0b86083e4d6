"""The classic machines, each a few lines over the graph layer."""
