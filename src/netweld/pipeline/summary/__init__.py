"""What is told about a model: its ops, size and arithmetic."""
