"""Brings an op's operands into the form that its kernel reads."""
