"""Loads a compiled program, binds it to input sizes, and runs it."""
