"""A fair race between netweld and its peers: own processes, checked outputs, alternating rounds."""
