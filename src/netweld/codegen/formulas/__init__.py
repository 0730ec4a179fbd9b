"""The instructions of elementwise expressions."""
