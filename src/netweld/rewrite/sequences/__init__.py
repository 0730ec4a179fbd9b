"""Sequences that pass through control flow, as tensors."""
