"""One self-contained HTML page from the facts that `--json` prints."""

from netweld.report.page import write_report

__all__ = ["write_report"]
