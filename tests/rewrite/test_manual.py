from pathlib import Path

from netweld.rewrite import all_rules
from netweld.rewrite.manual import render


def test_the_page_of_rules_is_current():
    page = Path(__file__).parents[2] / "docs" / "rules.md"
    assert page.read_text() == render(), "run: python -m netweld.rewrite.manual > docs/rules.md"


def test_every_rule_has_its_own_name_and_a_sketch():
    rules = all_rules()
    assert len({rule.name for rule in rules}) == len(rules)
    assert [rule.name for rule in rules if "->" not in rule.summary] == []
