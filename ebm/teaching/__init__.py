"""Material for a class: a comparison of three machines, and runs traced step by step."""
