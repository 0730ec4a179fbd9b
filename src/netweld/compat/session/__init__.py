"""What an `InferenceSession` takes and gives."""
