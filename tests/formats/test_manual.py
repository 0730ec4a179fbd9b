import re
from pathlib import Path

import netweld.convert.ops  # noqa: F401
from netweld import limits
from netweld.convert.registry import CONVERTERS

DOCS = Path(__file__).parents[2] / "docs"


def test_every_limit_is_stated():
    page = (DOCS / "limits.md").read_text()
    for name, value in vars(limits).items():
        if name.isupper():
            stated = f"{value >> 30} GiB" if name.endswith("BYTES") else f"{value:,}"
            assert re.search(rf" {stated}[ ,]", page), name


def test_the_ops_that_convert_are_listed():
    table = (DOCS / "formats.md").read_text().partition("Ops that convert")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == {op for _, op in CONVERTERS}
