"""Seeded mutations of small models. `python -m tests.fuzz --count 10000` is the long run."""
