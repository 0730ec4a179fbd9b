"""Changes that a user asks for and that are no rewrites: other inputs, outputs or float types."""
