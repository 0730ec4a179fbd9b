"""Stands in for onnxsim and onnxslim."""
