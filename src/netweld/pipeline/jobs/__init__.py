"""A use of the optimizer with all its options: cutting, the check and float16."""
