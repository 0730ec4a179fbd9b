"""What a pickled session holds: one call of `netweld._unpickle`, with a version and plain data.

It names no class, so that the classes may change. Version 1 is the model, as a path or as
`content`, `data` and `digest`, and the keywords of `compile`. A keyword can be added within it.
"""

from pathlib import Path
from typing import Any

import netweld
from netweld.errors import UnsupportedError
from netweld.pipeline.source import MemorySource, Source, snapshot

VERSION = 1


def reduced(source: Source, **options: object) -> tuple[Any, ...]:
    return netweld._unpickle, (VERSION, {"model": stored(source), "options": options})


def stored(source: Source) -> str | dict[str, Any]:
    model = source.portable()
    if isinstance(model, Path):
        return str(model)
    return {"content": model.content, "data": model.data, "digest": model.digest}


def restored(version: int, state: dict[str, Any]) -> tuple[Source, dict[str, Any]]:
    """The model and its options."""
    if version > VERSION:
        raise UnsupportedError(
            f"the session was pickled by a newer netweld, in format {version}: upgrade netweld"
        )
    model = state["model"]
    if isinstance(model, str):
        return snapshot(model), state["options"]
    return MemorySource(model["content"], model["data"], model["digest"]), state["options"]
