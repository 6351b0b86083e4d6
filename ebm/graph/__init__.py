"""Unit types, energy terms and the model that holds them."""
