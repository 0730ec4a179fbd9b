"""Runs a model before and after its rewrites, and says whether the answers are the same."""

from netweld.check.comparison import Comparison, Verdict
from netweld.check.variants import tag_random_nodes

__all__ = ["Comparison", "Verdict", "tag_random_nodes"]
