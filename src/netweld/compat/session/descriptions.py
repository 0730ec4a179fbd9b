"""What a session tells about its model."""

import json
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Self

from netweld.pipeline.cache import folder, keys

if TYPE_CHECKING:
    from netweld.pipeline.source import Source
    from netweld.program.script import Signature

_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    """The shape is empty for a scalar, an unknown rank and a sequence alike."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def of(cls, signature: "Signature") -> Self:
        has_shape = "seq(" not in signature.type
        return cls(signature.name, signature.type, signature.shape or [] if has_shape else [])

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(source: "Source") -> ModelMetadata:
    """It is noted in the cache, since reading the model takes longer than all of a warm start."""
    key = keys.digest_of("metadata", keys.generator_digest(), source.digest)
    if note := folder.read_note(key):
        return ModelMetadata(**json.loads(note))
    model = source.load()
    metadata = ModelMetadata(
        producer_name=model.producer_name or "",
        graph_name=model.graph.name or "",
        domain=model.domain or "",
        description=model.doc_string or "",
        graph_description=model.graph.doc_string or "",
        version=_NO_VERSION if model.model_version is None else model.model_version,
        custom_metadata_map=dict(model.metadata_props),
    )
    folder.write_note(key, json.dumps(asdict(metadata)).encode())
    return metadata
