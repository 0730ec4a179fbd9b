"""`netweld optimize`."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netweld.cli import peer_flags
from netweld.cli.options import (
    InputOption,
    InputShapeOption,
    JsonOption,
    ReportOption,
    check_destination,
)
from netweld.cli.terminal import printable, progress, say, show, show_json, show_table
from netweld.errors import CheckError

if TYPE_CHECKING:
    from netweld.check.comparison import Verdict
    from netweld.pipeline.checked import Job
    from netweld.pipeline.optimize import Result

SETTINGS = {"context_settings": {"ignore_unknown_options": True}, "epilog": peer_flags.HELP}


def _list_rules(asked: bool) -> None:
    if asked:
        from netweld.rewrite import all_rules

        rules = [(rule.name, rule.summary) for rule in all_rules() if not rule.compiler_only]
        show_table(["Rule", "What it does"], rules)
        raise typer.Exit


def optimize(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="IN OUT", help="The model, and the file to write: .onnx, .tflite or .circle."
        ),
    ],
    input_shape: InputShapeOption = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help="Leave out a rule. May be repeated, or list several."),
    ] = None,
    opset: Annotated[
        int | None, typer.Option(help="Upgrade first, so that newer fused ops can be used.")
    ] = None,
    fold_limit: Annotated[
        str | None,
        typer.Option(metavar="BYTES", help="The most that one fold may add. Default: 16KB."),
    ] = None,
    freeze_initializers: Annotated[
        bool,
        typer.Option("--freeze-initializers", help="Fold initializers that are also inputs."),
    ] = False,
    save_as_external_data: Annotated[
        bool, typer.Option("--save-as-external-data", help="Write the weights to OUT.data.")
    ] = False,
    check: Annotated[
        bool, typer.Option(help="Run the model before and after, and compare.")
    ] = True,
    input: InputOption = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say why each near miss was declined.")
    ] = False,
    list_rules: Annotated[
        bool,
        typer.Option("--list-rules", callback=_list_rules, is_eager=True, help="List the rules."),
    ] = False,
    report: ReportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a model smaller and faster, and check that its answers stay the same."""
    flags, positional = peer_flags.parse(words)
    source, destination, more_shapes = _read_positional(positional, bool(input_shape))
    if not check and (flags.model_check or flags.check_inputs or input):
        raise typer.BadParameter("--no-check contradicts the options that set up the check")
    if freeze_initializers and flags.mutable_initializer:
        raise typer.BadParameter("--freeze-initializers contradicts --mutable-initializer")
    flags.input_shapes += [*(input_shape or ()), *more_shapes]
    flags.fold_limit = flags.fold_limit if fold_limit is None else fold_limit
    flags.opset = flags.opset if opset is None else opset
    rules = tuple(name.strip() for listed in skip or () for name in listed.split(","))
    check_destination(report, models=[source, destination])
    check_destination(destination)

    from netweld.check.comparison import Verdict
    from netweld.pipeline.checked import verify

    with progress("Optimizing") as update:
        job = _job(source, destination, flags, rules, freeze_initializers, input or [])
        job = dataclasses.replace(job, external_data=save_as_external_data)
        result = job.run(update)
        verdict = verify(job, result, update) if check else Verdict("unchecked", "--no-check")
        if verdict.status != "failed":
            update(f"Writing {destination}")
            result.save(destination)

    line = _check_line(verdict)
    if report or as_json:
        _report(source, result, {"status": verdict.status, "message": line}, report, as_json)
    if verdict.status == "failed":
        raise CheckError(f"{line}\nNothing was written to {destination}.")
    if not as_json:
        show(result)
    if not as_json and (explain or flags.verbose):
        _explain(result)
    say(f"{line}\nWrote {printable(destination)}.")


def _read_positional(words: list[str], takes_shapes: bool) -> tuple[Path, Path, list[str]]:
    """Like onnxsim's, `--input-shape` may take several values, and a count of checks may follow."""
    if len(words) < 2:
        raise typer.BadParameter("give the model and the file to write: IN OUT")
    source, destination, *rest = words
    if rest and rest[0].isdecimal():
        del rest[0]
    if rest and not (takes_shapes and all(":" in word for word in rest)):
        raise typer.BadParameter(f"unexpected arguments after IN and OUT: {rest}")
    return Path(source), Path(destination), rest


def _job(
    source: Path,
    destination: Path,
    flags: argparse.Namespace,
    rules: tuple[str, ...],
    freeze: bool,
    sample_flags: list[str],
) -> Job:
    from netweld import formats
    from netweld.cli.feeds import read_feeds
    from netweld.compat import peer_options
    from netweld.pipeline.checked import Job
    from netweld.pipeline.optimize import Options
    from netweld.shapes import parse_input_shape_flags

    passes = flags.passes
    if flags.skip_optimization is not None:
        passes += flags.skip_optimization or peer_options.ALL_BUT_FOLDING
    options = Options(
        input_shapes=parse_input_shape_flags(flags.input_shapes) or None,
        skip=rules + peer_options.rules_to_skip(passes),
        opset=peer_options.opset_number(flags.opset),
        freeze_initializers=freeze,
    )
    if flags.fold_limit is not None:
        options = dataclasses.replace(options, fold_limit=peer_options.byte_count(flags.fold_limit))
    peer_options.refuse_output_types(flags.outputs)
    files, sample_shapes = peer_options.split_check_inputs(flags.check_inputs)
    files += sample_flags
    names = [str(value.name) for value in formats.load(source).graph.inputs] if files else []
    return Job(
        source,
        options,
        outputs=flags.outputs,
        unused_outputs=flags.unused_outputs,
        converts=formats.format_for(destination, default="") == ".onnx",
        samples=read_feeds(files, names),
        sample_shapes=parse_input_shape_flags(sample_shapes),
    )


def _check_line(verdict: Verdict) -> str:
    leads = {
        "passed": "Check passed",
        "failed": "the check failed",
        "unchecked": "The result is unchecked",
    }
    return printable(f"{leads[verdict.status]}: {verdict.message.rstrip('.')}.")


def _explain(result: Result) -> None:
    show()
    if result.declined:
        rows = [(miss.rule, miss.node, miss.reason) for miss in result.declined]
        show_table(["Declined rule", "Node", "Why"], rows)
    else:
        show("No rule was declined.")


def _report(
    source: Path, result: Result, check: dict[str, str], page: Path | None, as_json: bool
) -> None:
    from netweld.cli.optimize_facts import optimize_facts
    from netweld.report import write_report

    facts = optimize_facts(source, result, check)
    if page is not None:
        write_report(facts, page)
    if as_json:
        show_json(facts)
