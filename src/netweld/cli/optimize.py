"""`netweld optimize`."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from netweld.cli import peer_flags
from netweld.cli.options import (
    BgrOption,
    InputOption,
    InputShapeOption,
    JsonOption,
    MeanOption,
    Normalization,
    ReportOption,
    StdOption,
    check_destination,
    parse_normalization,
)
from netweld.cli.terminal import printable, progress, say, show, show_json, show_table
from netweld.errors import CheckError
from netweld.process.imports import import_onnx_ir

if TYPE_CHECKING:
    from netweld.check.verdict import Verdict
    from netweld.pipeline.jobs.job import Job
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
    dtype: Annotated[
        str | None, typer.Option(metavar="fp16|fp32", help="Convert the model's floats.")
    ] = None,
    keep_io_types: Annotated[
        bool, typer.Option("--keep-io-types", help="With fp16, keep inputs and outputs float32.")
    ] = False,
    annotate: Annotated[
        bool, typer.Option("--annotate", help="Write every tensor's type and shape.")
    ] = False,
    inspect: Annotated[
        bool, typer.Option("--inspect", help="Only describe the models that are named.")
    ] = False,
    save_as_external_data: Annotated[
        bool, typer.Option("--save-as-external-data", help="Write the weights to OUT.data.")
    ] = False,
    check: Annotated[
        bool, typer.Option(help="Run the model before and after, and compare.")
    ] = True,
    input: InputOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    bgr: BgrOption = False,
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
    if inspect:
        from netweld.pipeline.summary.inspection import inspection

        show(inspection(positional))
        return
    source, destination, more_shapes = _read_positional(positional, bool(input_shape))
    if not check and (flags.model_check or flags.check_inputs or input):
        raise typer.BadParameter("--no-check contradicts the options that set up the check")
    if freeze_initializers and flags.mutable_initializer:
        raise typer.BadParameter("--freeze-initializers contradicts --mutable-initializer")
    if dtype not in (None, "fp16", "fp32") or (keep_io_types and dtype != "fp16"):
        raise typer.BadParameter("--dtype is fp16 or fp32, and --keep-io-types goes with fp16")
    if annotate and flags.no_shape_infer:
        raise typer.BadParameter("--annotate contradicts --no-shape-infer")
    normalization = parse_normalization(mean, std, bgr)
    flags.input_shapes += [*(input_shape or ()), *more_shapes]
    flags.fold_limit = flags.fold_limit if fold_limit is None else fold_limit
    flags.opset = flags.opset if opset is None else opset
    rules = tuple(name.strip() for listed in skip or () for name in listed.split(","))
    check_destination(report, models=[source, destination])
    check_destination(destination)

    import_onnx_ir()
    from netweld.check.verdict import Verdict
    from netweld.cli.optimize_facts import cost_table, result_costs
    from netweld.pipeline.jobs.checked import verify

    with progress("Optimizing") as update:
        job = dataclasses.replace(
            _job(source, destination, flags, rules, freeze_initializers),
            dtype=dtype,
            keeps_io_types=keep_io_types,
            annotates=annotate,
            external_data=save_as_external_data,
        )
        if annotate and not job.converts and destination.suffix in (".tflite", ".circle"):
            raise typer.BadParameter("--annotate is for an ONNX file")
        job, before = _with_samples(job, source, flags, input or [], normalization)
        result = job.run(update)
        verdict = verify(job, result, update) if check else Verdict("unchecked", "--no-check")
        written = None if verdict.status == "failed" else destination
        if written:
            result = job.finish(result, update)
            update(f"Writing {written}")
            result.save(written)
        costs = {"before": before, "after": result_costs(result, written)}

    line = _check_line(verdict)
    if report or as_json:
        check_facts = {"status": verdict.status, "message": line}
        _report(source, result, {"check": check_facts, "costs": costs}, report, as_json)
    if verdict.status == "failed":
        raise CheckError(f"{line}\nNothing was written to {destination}.")
    if not as_json:
        show(f"{result}\n\n{cost_table(costs)}")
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
) -> Job:
    from netweld import formats
    from netweld.compat.simplifiers import peer_options
    from netweld.pipeline.jobs.job import Job
    from netweld.pipeline.optimize import Options
    from netweld.rewrite.circle2circle import CIRCLE_ONLY
    from netweld.shapes import parse_input_shape_flags

    if formats.format_for(destination, default="") == ".tflite":
        rules += CIRCLE_ONLY
    passes = flags.passes
    if flags.skip_optimization is not None:
        passes += flags.skip_optimization or peer_options.ALL_BUT_FOLDING
    options = Options(
        input_shapes=parse_input_shape_flags(flags.input_shapes) or None,
        skip=rules + peer_options.rules_to_skip(passes),
        opset=peer_options.opset_number(flags.opset),
        freeze_initializers=freeze,
        requested=flags.requested,
    )
    if flags.fold_limit is not None:
        options = dataclasses.replace(options, fold_limit=peer_options.byte_count(flags.fold_limit))
    return Job(
        source,
        options,
        overwritten_shapes=parse_input_shape_flags(flags.overwritten_shapes),
        inputs=flags.inputs,
        outputs=flags.outputs,
        unused_outputs=flags.unused_outputs,
        inlines=flags.inline_functions,
        converts=formats.format_for(destination, default="") == ".onnx",
        tolerances=peer_options.tolerances(flags.check_rtol, flags.check_atol),
    )


def _with_samples(
    job: Job,
    source: Path,
    flags: argparse.Namespace,
    sample_flags: list[str],
    normalization: Normalization,
) -> tuple[Job, dict[str, Any]]:
    """And the original's costs, so that it is read once for both and not held during the work."""
    from netweld.cli.feeds import declared_inputs, read_feeds
    from netweld.cli.optimize_facts import original_costs
    from netweld.compat.simplifiers.peer_options import split_check_inputs
    from netweld.shapes import parse_input_shape_flags, set_input_shapes

    original, options = job.load()
    set_input_shapes(original, options.input_shapes)
    pairs, shapes = split_check_inputs(flags.check_inputs)
    files = [f"{name}={file}" if name else file for name, file in pairs] + sample_flags
    samples = read_feeds(files, declared_inputs(original), normalization)
    job = dataclasses.replace(job, samples=samples, sample_shapes=parse_input_shape_flags(shapes))
    return job, original_costs(source, original)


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
    source: Path, result: Result, known: dict[str, Any], page: Path | None, as_json: bool
) -> None:
    from netweld.cli.optimize_facts import optimize_facts
    from netweld.report import write_report

    facts = optimize_facts(source, result) | known
    if page is not None:
        write_report(facts, page)
    if as_json:
        show_json(facts)
