from pathlib import Path

from netweld.lower.manual import native_ops, updated

PAGE = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()


def test_the_operators_page_is_current():
    assert updated(PAGE) == PAGE, "run: python -m netweld.lower.manual docs/operators.md"
    assert all(f"\n| {name} | native |" in PAGE for name in native_ops())
