"""Ways to build the nodes of a replacement, which several families share."""
