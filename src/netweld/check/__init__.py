"""Runs a model before and after its rewrites, and says whether the answers are the same."""
