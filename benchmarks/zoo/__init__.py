"""Public models to race and to test on. They belong to their authors and are never committed."""
