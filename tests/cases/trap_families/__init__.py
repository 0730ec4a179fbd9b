"""The traps, by subject. Importing a module registers its traps."""
