"""Data with clusters: finding them, starting a model with a mode for each, and weighing those modes."""
