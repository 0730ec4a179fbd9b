"""Output for people. Whatever passes through here stays text: no markup, no control codes."""

import json
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Wide enough that a table sent to a file or a pipe never wraps a name.
_PIPE_WIDTH = 10_000
_USUAL_SIZE, _NARROWEST = (120, 24), 4
_ANYTHING_BUT_PRINTABLE_ASCII = re.compile(r"[^ -~]")


def printable(text: object) -> str:
    """The text on one line, with control characters spelled out as Python would."""
    return _ANYTHING_BUT_PRINTABLE_ASCII.sub(
        lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], str(text)
    )


def _printable_lines(text: object) -> str:
    return "\n".join(printable(line) for line in str(text).split("\n"))


def show(text: object = "") -> None:
    """Print a result on stdout."""
    Console().print(Text(_printable_lines(text)), soft_wrap=True)


def say(text: object) -> None:
    """Print a message on stderr."""
    Console(stderr=True).print(Text(_printable_lines(text)), soft_wrap=True)


def show_json(facts: object) -> None:
    print(json.dumps(facts, indent=1))


def show_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    cut: Collection[str] = (),
) -> None:
    """Print a table on stdout; the columns named in `right` are aligned to the right.

    Those named in `cut` lose their ends, so that each row is one line even in a pipe.
    """
    cells = [[printable(cell) for cell in row] for row in (headers, *rows)]
    if cut:
        _shorten(cells, [number for number, header in enumerate(headers) if header in cut])
    table = Table(box=None, pad_edge=False)
    for header, text in zip(headers, cells[0], strict=True):
        table.add_column(
            Text(text), justify="right" if header in right else "left", overflow="fold"
        )
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(table)


def _shorten(cells: list[list[str]], columns: list[int]) -> None:
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    room = shutil.get_terminal_size(_USUAL_SIZE).columns - 2 * (len(widths) - 1)
    for column in columns:
        widths[column] = min(widths[column], room)
    for _ in range(sum(widths) - room):
        widest = max(columns, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - 1, _NARROWEST)
    for row in cells:
        for column in columns:
            if cell_len(row[column]) > widths[column]:
                row[column] = set_cell_size(row[column], widths[column] - 2) + ".."


@contextmanager
def progress(activity: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner while stderr is a terminal. Yields a function that changes its text."""
    console = Console(stderr=True)
    spinner = "dots" if console.encoding.startswith("utf") else "line"
    with console.status(Text(printable(activity)), spinner=spinner, refresh_per_second=4) as status:
        yield lambda text: status.update(Text(printable(text)))


def say_numpy_ops(counts: Mapping[str, int]) -> None:
    if counts:
        listed = ", ".join(f"{printable(op)} ({count})" for op, count in counts.items())
        say(f"These ops have no kernel and run in NumPy: {listed}")
