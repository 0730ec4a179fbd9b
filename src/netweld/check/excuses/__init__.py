"""Tells an error that rounding alone explains from a fault."""
