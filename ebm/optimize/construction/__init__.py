"""A first state and a bound for a builder's problem, from a greedy or an exact algorithm."""
