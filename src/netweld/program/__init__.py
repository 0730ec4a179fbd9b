"""A compiled model as plain data: tensors, kernel descriptions, steps and guards."""
