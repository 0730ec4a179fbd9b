"""A compiled program as a C library: an object file, a header, weights, and an example."""
