"""Raising a model's opset."""
