"""The walk over a graph's nodes, and what the lowering of each may ask for."""
