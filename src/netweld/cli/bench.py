"""`netweld bench`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from netweld.cli.options import (
    BgrOption,
    InputOption,
    InputShapeOption,
    IsaOption,
    JsonOption,
    MeanOption,
    ModelArgument,
    Normalization,
    ReportOption,
    StdOption,
    ThreadsOption,
    TuneOption,
    WinogradOption,
    check_destination,
    parse_input_shapes,
    parse_normalization,
)
from netweld.cli.profile import show_profile
from netweld.cli.terminal import progress, say, say_numpy_ops, show, show_json, show_table

if TYPE_CHECKING:
    import onnx_ir as ir

    from netweld.shapes import InputShapes


def bench(
    source: ModelArgument,
    against: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PEERS",
            help="Any of onnxruntime,openvino,litert, or none. Default: those installed.",
        ),
    ] = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Show the time by op, and the slowest steps.")
    ] = False,
    all_steps: Annotated[
        bool, typer.Option("--all-steps", help="Profile, and list every step.")
    ] = False,
    inputs: InputOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    bgr: BgrOption = False,
    input_shape: InputShapeOption = None,
    threads: ThreadsOption = None,
    isa: IsaOption = None,
    winograd: WinogradOption = True,
    tune: TuneOption = False,
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each engine takes.")] = 7,
    check: Annotated[
        bool, typer.Option("--check/--no-check", help="Compare the outputs before timing.")
    ] = True,
    report: ReportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a model's outputs, then time it against other runtimes."""
    peers = _parse_peers(against)
    input_shapes = parse_input_shapes(input_shape)
    normalization, profile = parse_normalization(mean, std, bgr), profile or all_steps
    check_destination(report, models=[source])

    from netweld import formats
    from netweld.bench.race import race
    from netweld.runtime.cores import thread_count

    with progress("Reading the model") as update:
        model = formats.load(source)
        facts = race(
            source,
            model,
            _feeds(model, inputs, input_shapes, normalization),
            threads=thread_count(threads),
            peers=peers,
            rounds=rounds,
            options={"isa": isa and isa.value, "winograd": winograd, "tune": tune},
            profile=profile or as_json or report is not None,
            checks=check,
            on_progress=update,
        )
        if as_json or report is not None:
            from netweld.cli.optimize_facts import original_costs, result_costs, rewrite_facts
            from netweld.pipeline.optimize import Options, optimize
            from netweld.shapes import set_input_shapes

            update("Collecting the rewrites")
            result = optimize(source, Options())
            set_input_shapes(result.model, input_shapes)
            costs = {"before": original_costs(source, model), "after": result_costs(result, None)}
            facts |= rewrite_facts(result) | {"costs": costs}

    for name, reason in facts["left_out"].items():
        say(f"{name} is left out: {reason}")
    say_numpy_ops(facts["compiled"]["numpy_ops"])
    if report is not None:
        from netweld.report import write_report

        write_report(facts, report)
    if as_json:
        show_json(facts)
        return
    if profile:
        show_profile(facts["profile"], all_steps=all_steps)
    _show_race(facts)


def _feeds(
    model: "ir.Model",
    flags: list[str] | None,
    input_shapes: "InputShapes | None",
    normalization: Normalization,
) -> dict[str, Any]:
    """`input_shapes` only sizes the made-up data: every engine gets the file as it is."""
    from netweld.check.inputs.feeds import FeedMaker
    from netweld.check.inputs.given import check_given
    from netweld.cli.feeds import declared_inputs, read_feeds
    from netweld.shapes import set_input_shapes

    set_input_shapes(model, input_shapes)
    given = read_feeds(flags, declared_inputs(model), normalization)
    check_given(model, given)
    maker = FeedMaker(model)
    if maker.is_dynamic and not given:
        say("The input sizes are made up. Choose them with --input-shape.")
    return next(maker.candidates(0, given))


def _parse_peers(flags: list[str] | None) -> list[str] | None:
    from netweld.bench.engines import PEERS

    if flags is None:
        return None
    names = ",".join(flags).lower().replace(",", " ").split()
    for name in names:
        if name not in (*PEERS, "none"):
            message = f"{name!r} is none of {', '.join(PEERS)}"
            raise typer.BadParameter(message, param_hint="--against")
    return [name for name in names if name != "none"]


def _show_race(facts: dict[str, Any]) -> None:
    show(f"{facts['machine']['cpu']}, threads: {facts['threads']}, rounds: {facts['rounds']}")
    for name, tensor in facts["inputs"].items():
        show(f"Input {name!r}: {tensor['dtype']} {tensor['shape']}")
    show(facts["check"]["message"] + "\n")
    headers = ["Engine", "Version", "Median ms", "Best ms", "netweld's speed", "Error"]
    rows = [
        (
            name,
            engine["version"],
            f"{engine['milliseconds']:.3f}",
            f"{min(engine['round_milliseconds']):.3f}",
            "" if name == "netweld" else f"{engine['netweld_speed']:.2f}x",
            ("" if engine["error"] is None else f"{engine['error']:.1e}")
            + (" (disagrees)" if engine["agrees"] is False else ""),
        )
        for name, engine in facts["engines"].items()
    ]
    show_table(headers, rows, right=headers[2:])
