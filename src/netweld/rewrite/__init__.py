"""Rewrites that keep a model's answer: one worklist driver, and rules by family."""

from netweld.rewrite.engine.context import DEFAULT_FOLD_LIMIT, Context
from netweld.rewrite.engine.driver import rewrite
from netweld.rewrite.engine.log import Applied, Log, NearMiss
from netweld.rewrite.engine.registry import (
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
