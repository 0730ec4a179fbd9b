"""Ways to read a few nodes as one piece of arithmetic, which several families share."""
