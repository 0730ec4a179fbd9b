"""Prints docs/rules.md from the rules' docstrings: `python -m netweld.rewrite.manual`."""

import inspect
import itertools
import sys

from netweld.rewrite.engine.registry import ANY_DOMAIN, Rule, all_rules

_INTRODUCTION = """\
# Rewrite rules

<!-- Generated: python -m netweld.rewrite.manual > docs/rules.md -->

`netweld optimize` applies these rules until none matches, in subgraphs and local functions too.
The output uses standard ops at the model's own opset. `--skip RULE` leaves a rule out, and
`--explain` says why each near miss was declined. [optimizer.md](optimizer.md) describes the
check, and how to add a rule.

A rule needs a proof that holds for every input on which the original model runs; results may
differ by rounding. The proofs rest on the assumptions in [shapes.md](shapes.md). An
initializer that is also a graph input is not a constant, from IR 4 on, unless you pass
`--freeze-initializers`.

`netweld.compile` runs the same rules first, except those marked *files only*. There, local
functions are inlined, quantized and sparse weights are expanded, and Gelu and LayerNormalization
are fused at any opset.
"""


def render() -> str:
    sections = [_INTRODUCTION]
    rules = [rule for rule in all_rules() if rule.module.startswith("netweld.")]
    rules.sort(key=lambda rule: rule.module if rule.domain not in ("", ANY_DOMAIN) else "")
    for module, family in itertools.groupby(rules, key=lambda rule: rule.module):
        title = (inspect.getdoc(sys.modules[module]) or module).partition("\n")[0].rstrip(".")
        sections += [f"## {title}\n", *map(_entry, family)]
    return "\n".join(sections)


def _entry(rule: Rule) -> str:
    details = rule.doc.removeprefix(rule.summary).strip()
    paragraphs = [f"### `{rule.name}`", f"```text\n{rule.summary}\n```", details]
    if rule.files_only:
        paragraphs.append("*Files only.*")
    if rule.compiler_only:
        paragraphs.append("*Compiler only.*")
    if rule.on_request:
        paragraphs.append(
            "*Only with its [circle2circle switch](migrating.md#from-circle2circle).*"
        )
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    sys.stdout.write(render())
