"""The flags of onnxsim, onnxslim and circle2circle that `netweld optimize` accepts.

Many take any number of values, which typer cannot express, so argparse reads them.
"""

import argparse
from collections.abc import Sequence

import typer

from netweld.errors import UnsupportedError

HELP = """--inputs NAME... and --outputs NAME... cut out the part between those tensors. NAME:fp16
gives one another type.

Also accepted, from onnxsim and onnxslim: --overwrite-input-shape, --input-shapes,
--test-input-shape, --model-check, --model-check-inputs, --input-data-path, --check-rtol,
--check-atol, --skip-fuse-bn, --skip-constant-folding, --skip-optimization(s),
--skip-fusion-patterns, --no-large-tensor, --size-threshold, --target-opset, --unused-output,
--mutable-initializer, --include-subgraph, --inline-functions, --no-shape-infer,
--skip-shape-inference and --verbose. From circle2circle: --O1 and the passes that netweld has."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    lists = {
        "input_shapes": ["--input-shapes"],
        "overwritten_shapes": ["--overwrite-input-shape"],
        "check_inputs": ["--test-input-shape", "--model-check-inputs", "--input-data-path"],
        "passes": ["--skip-optimizations", "--skip-optimizer", "--skip-fusion-patterns"],
        "unused_outputs": ["--unused-output"],
        "inputs": ["--inputs"],
        "outputs": ["--outputs"],
    }
    for name, flags in lists.items():
        parser.add_argument(*flags, dest=name, nargs="+", action="extend", default=[])
    skips = {"--skip-fuse-bn": "fuse_bn_into_conv", "--skip-constant-folding": "constant_folding"}
    for flag, name in skips.items():
        parser.add_argument(flag, dest="passes", action="append_const", const=name)
    parser.add_argument("--skip-optimization", nargs="*")
    parser.add_argument("--no-large-tensor", dest="fold_limit", nargs="?", const="1KB")
    parser.add_argument("--size-threshold", dest="fold_limit")
    parser.add_argument("--target-opset", dest="opset")
    parser.add_argument("--check-rtol", type=float)
    parser.add_argument("--check-atol", type=float)
    parser.add_argument("--inline-functions", action="store_true")
    parser.add_argument("--no-shape-infer", "--skip-shape-inference", action="store_true")
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--model-check", action="store_true")
    parser.add_argument("--mutable-initializer", action="store_true")
    # These ask for what netweld always does.
    for flag in ("--include-subgraph", "--enable-fuse-bn", "--dynamic-input-shape"):
        parser.add_argument(flag, action="store_true")
    return parser


def parse(words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """The peers' flags, and the words that are no flags. Any other flag is refused by name."""
    try:
        flags, rest = _parser().parse_known_args(words)
    except argparse.ArgumentError as error:
        raise typer.BadParameter(str(error)) from None
    flags.requested = ()
    for flag in (word for word in rest if word.startswith("-")):
        from netweld.rewrite.circle2circle import rules_for_flag

        try:
            rules = rules_for_flag(flag)
        except UnsupportedError as error:
            raise typer.BadParameter(str(error)) from None
        if rules is None:
            raise typer.BadParameter(f"netweld does not support the option {flag!r}")
        flags.requested += rules
    return flags, [word for word in rest if not word.startswith("-")]
