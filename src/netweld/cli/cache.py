"""`netweld cache`"""

from enum import StrEnum
from typing import Annotated

import typer

from netweld.cli.terminal import show
from netweld.pipeline.cache import folder


class Action(StrEnum):
    show = "show"
    clear = "clear"


def cache(
    action: Annotated[Action, typer.Argument(metavar="[show|clear]")] = Action.show,
    clear: Annotated[bool, typer.Option("--clear", help="The same as `clear`.")] = False,
) -> None:
    """Show or clear the disk cache of compiled models."""
    if clear or action is Action.clear:
        folder.clear()
    files = folder.files()
    entries = sum(file.name.endswith(folder.ENTRY) for file, _ in files)
    used = sum(status.st_size for _, status in files)
    show(f"Folder:  {folder.location()}")
    show(f"Entries: {entries}")
    show(f"Size:    {used / 1e6:,.1f} MB of at most {folder.limit_bytes() / 1e6:,.0f} MB")
