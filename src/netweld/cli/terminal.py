"""Output for people. Whatever passes through here stays text: no markup, no control codes."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

# Wide enough that a table sent to a file or a pipe never wraps a name.
_PIPE_WIDTH = 10_000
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
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()
) -> None:
    """Print a table on stdout; the columns named in `right` are aligned to the right."""
    table = Table(box=None, pad_edge=False)
    for header in headers:
        justify_right = header in right
        table.add_column(
            Text(printable(header)), justify="right" if justify_right else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(table)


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
