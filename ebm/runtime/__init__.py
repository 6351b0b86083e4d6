"""What every run needs, whatever it computes: checks of options, seeds, clocks, progress and workers."""
