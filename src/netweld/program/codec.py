"""A script to and from JSON. Only the classes of `script.py` can be built from a file."""

import base64
import json
from dataclasses import fields, is_dataclass
from typing import Any

from netweld import dims
from netweld.program import script

_CLASSES = {
    name: kind
    for name, kind in vars(script).items()
    if isinstance(kind, type) and is_dataclass(kind)
}


def dumps(content: object) -> bytes:
    """Formulas are listed once, since a few of them stand in many places."""
    formulas: dict[dims.Dim, int] = {}

    def encode(item: Any) -> Any:
        if isinstance(item, dims.Dim):
            return {"Dim": formulas.setdefault(item, len(formulas))}
        if isinstance(item, bytes):
            return {"bytes": base64.b64encode(item).decode()}
        if isinstance(item, dict):
            return {"dict": [[key, encode(value)] for key, value in item.items()]}
        if isinstance(item, tuple):
            return {"tuple": list(map(encode, item))}
        if isinstance(item, list):
            return list(map(encode, item))
        if type(item).__name__ in _CLASSES:
            return {type(item).__name__: [encode(getattr(item, f.name)) for f in fields(item)]}
        return item

    body = json.dumps(encode(content), separators=(",", ":"))
    return f"{json.dumps(list(map(dims.to_json, formulas)))}\n{body}".encode()


def loads(data: bytes) -> Any:
    listing, body = data.split(b"\n")
    formulas = list(map(dims.from_json, json.loads(listing)))
    readers: dict[str, Any] = {
        "Dim": formulas.__getitem__,
        "bytes": base64.b64decode,
        "dict": dict,
        "tuple": tuple,
    }

    def decode(tagged: dict[str, Any]) -> Any:
        ((kind, content),) = tagged.items()
        return readers[kind](content) if kind in readers else _CLASSES[kind](*content)

    return json.loads(body, object_hook=decode)
