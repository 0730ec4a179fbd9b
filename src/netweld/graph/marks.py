"""Keys in a node's metadata, for what the compiler must know and no standard op can say."""

PLAIN_SOFTMAX = "netweld.plain_softmax"
"""On an Attention: a query that sees no key gives NaN, as Softmax does, and not zero."""

INTEGER_ACTIVATIONS = "netweld.integer_activations"
"""On a DequantizeLinear of weights: what they multiply may be rounded to 8 bits, block by block."""
