"""Symbolic shapes, and the values of the small tensors from which models compute them."""

from netweld.shapes.facts import Fact
from netweld.shapes.inference import Shapes, infer
from netweld.shapes.inputs import InputShapes, parse_input_shape_flags, set_input_shapes

__all__ = ["Fact", "InputShapes", "Shapes", "infer", "parse_input_shape_flags", "set_input_shapes"]
