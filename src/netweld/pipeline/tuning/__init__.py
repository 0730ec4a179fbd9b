"""`tune=True`: each layer's candidates are timed, and the cache keeps the winners."""
