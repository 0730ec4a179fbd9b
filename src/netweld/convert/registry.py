"""Where each op's conversion is looked up."""

from collections.abc import Callable

import onnx_ir as ir

from netweld.convert.results import Result
from netweld.convert.scope import Scope
from netweld.formats.tflite.records import DOMAIN

Converter = Callable[[ir.Node, Scope], Result | list[Result]]

CONVERTERS: dict[tuple[str, str], Converter] = {}


def converts(*op_types: str, domain: str = DOMAIN) -> Callable[[Converter], Converter]:
    """Register a conversion. It leaves the op's fused activation to its caller."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update({(domain, op_type): converter for op_type in op_types})
        return converter

    return register
