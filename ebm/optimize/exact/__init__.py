"""Exact minimisation where it is cheap: of the whole model, or of parts of it with the rest held."""
