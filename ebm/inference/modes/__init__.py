"""The search for a model's modes, which comes before any chain is trusted."""
