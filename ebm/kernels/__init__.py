"""Random streams and update rules, written once; the plan; and the CPU and CUDA loops around them."""
