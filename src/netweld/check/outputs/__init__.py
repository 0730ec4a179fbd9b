"""Measures how far two results are apart."""
