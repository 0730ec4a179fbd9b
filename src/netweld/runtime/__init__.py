"""What is Python's in a run: checking feeds, owning results, and ops without a kernel."""
