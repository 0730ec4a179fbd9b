"""The weights file: a header of 64 bytes, then the packed weights."""

import hashlib
import struct

from netweld.program.arrays import Array
from netweld.program.checksum import checksum

_MAGIC, _VERSION = b"NETWELDW", 1
# The magic and the version tell what kind of file it is.
HEADER_BYTES, KIND_BYTES, CHECKSUM_WORD = 64, 16, 3


def weights_header(weights: Array) -> bytes:
    """Magic, version, size, checksum and SHA-256. The object file holds a copy to compare with."""
    identity = hashlib.sha256(weights.data).digest()
    return struct.pack("<8sQQQ32s", _MAGIC, _VERSION, weights.nbytes, checksum(weights), identity)
