"""The worklist driver, and what it gives a rule and takes from it."""
