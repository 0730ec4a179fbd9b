"""A compiled program to and from JSON. Only the classes named here can be built from a file."""

import base64
import json
from dataclasses import fields
from typing import Any

from netweld import dims
from netweld.program import program, view

_CLASSES = {
    kind.__name__: kind
    for kind in (
        view.View,
        program.Address,
        program.Batch,
        program.Block,
        program.Branch,
        program.Buffer,
        program.Call,
        program.Guard,
        program.HostStep,
        program.Operator,
        program.Port,
        program.Program,
        program.Signature,
        program.Stage,
        program.Step,
        program.Table,
    )
}


def dumps(compiled: program.Program) -> bytes:
    """Formulas are listed once, since a few of them stand in thousands of places."""
    formulas: dict[dims.Dim, int] = {}

    def encode(item: Any) -> Any:
        if isinstance(item, dims.Dim):
            return {"Dim": formulas.setdefault(item, len(formulas))}
        if isinstance(item, dims.Constraint):
            return {"Constraint": item.to_json()}
        if isinstance(item, bytes):
            return {"bytes": base64.b64encode(item).decode()}
        if isinstance(item, dict):
            return {"dict": list(item.items())}
        if isinstance(item, tuple):
            return {"tuple": list(map(encode, item))}
        if isinstance(item, list):
            return list(map(encode, item))
        if type(item).__name__ in _CLASSES:
            return {type(item).__name__: [encode(getattr(item, f.name)) for f in fields(item)]}
        return item

    body = json.dumps(encode(compiled), separators=(",", ":"))
    return f"{json.dumps(list(map(dims.to_json, formulas)))}\n{body}".encode()


def loads(data: bytes) -> program.Program:
    listing, body = data.split(b"\n")
    formulas = list(map(dims.from_json, json.loads(listing)))
    readers: dict[str, Any] = {
        "Dim": formulas.__getitem__,
        "Constraint": dims.Constraint.from_json,
        "bytes": base64.b64decode,
        "dict": dict,
        "tuple": tuple,
    }

    def decode(tagged: dict[str, Any]) -> Any:
        ((kind, content),) = tagged.items()
        return readers[kind](content) if kind in readers else _CLASSES[kind](*content)

    compiled: program.Program = json.loads(body, object_hook=decode)
    return compiled
