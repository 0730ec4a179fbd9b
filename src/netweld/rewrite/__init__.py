"""Rewrites that keep a model's answer: one worklist driver, and rules by family."""

from netweld.rewrite.context import DEFAULT_FOLD_LIMIT, Context
from netweld.rewrite.driver import rewrite
from netweld.rewrite.log import Applied, Log, NearMiss
from netweld.rewrite.registry import (
    Declined,
    Outcome,
    Replacement,
    Rule,
    all_rules,
    pure_ops,
    rule,
)

__all__ = [
    "DEFAULT_FOLD_LIMIT",
    "Applied",
    "Context",
    "Declined",
    "Log",
    "NearMiss",
    "Outcome",
    "Replacement",
    "Rule",
    "all_rules",
    "pure_ops",
    "rewrite",
    "rule",
]
