"""The largest input that netweld accepts. docs/limits.md explains each."""

from netweld.errors import UnsupportedError

MAX_NODES = 1_000_000
MAX_NESTING = 24
MAX_RANK = 32
MAX_TENSOR_BYTES = 16 << 30
MAX_NODE_OUTPUTS = 65_536
MAX_WINDOW = 1 << 24
OLDEST_OPSET = 7
OLDEST_IR_VERSION = 3
MAX_LOOP_TRIPS = 1_000_000
MAX_FOLDED_LOOP_TRIPS = 1_000
MAX_CHECK_SECONDS = 300
MAX_SPARSE_ELEMENTS = 1 << 29
MAX_SUBGRAPH_CALLS = 1_000


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise UnsupportedError(f"the model has more nodes than the limit of {MAX_NODES:,}")
