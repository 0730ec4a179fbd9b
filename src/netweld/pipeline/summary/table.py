"""A table as plain text, for where there is no terminal."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[object]]) -> str:
    # An op's name comes from the model, so its control characters are spelled out.
    cells = [[repr(str(cell))[1:-1] for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, counts, others)]) for name, *counts in cells
    )
