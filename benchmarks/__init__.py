"""Speed and quality, side by side with peers. Run a suite with `python -m benchmarks.NAME DATA`."""
