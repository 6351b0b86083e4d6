"""The compiled arithmetic of training. The disk cache is keyed by this folder and by `ebm.kernels`."""
