"""Ops in NumPy: onnx.reference, with its wrong and slow ops replaced by `corrections`.

No op writes to its inputs, but a result may be a view of one, or of a constant.
"""

from netweld.evaluate import corrections as corrections
from netweld.evaluate import ml as ml
from netweld.evaluate.interpreter import Operator, run_model
from netweld.evaluate.nodes import RANDOM_OPS, is_random, run_node

__all__ = ["RANDOM_OPS", "Operator", "is_random", "run_model", "run_node"]
