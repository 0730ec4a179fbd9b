"""One module per family of kernels."""
