"""One node as its rule sees it, and what the rule may do."""
