"""The commands, gathered into one program."""

import sys
from importlib import import_module, metadata
from typing import Annotated

import typer

from netweld.cli import COMMANDS
from netweld.cli.terminal import say
from netweld.errors import NetweldError

app = typer.Typer(
    help="Optimize ONNX, TFLite and Circle models, and run them on generated CPU kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print("netweld", metadata.version("netweld"))
        print(_processor())
        raise typer.Exit


def _processor() -> str:
    try:
        from netweld.runtime import host

        isa = host.runnable_isa(None)
    except (ImportError, NetweldError) as error:
        return f"This machine can optimize, but not compile: {error}"
    features = " ".join(isa.features) or "none beyond the baseline"
    return f"ISA: {isa.name} on {isa.architecture}\nFeatures: {features}"


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Show the version and the ISA.",
        ),
    ] = False,
) -> None:
    pass


for _name in COMMANDS:
    _module = import_module(f"netweld.cli.{_name}")
    app.command(_name, **getattr(_module, "SETTINGS", {}))(getattr(_module, _name))


def run(arguments: list[str] | None) -> None:
    try:
        app(arguments, prog_name="netweld")
    except (NetweldError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
    except MemoryError:
        say("error: out of memory")
        sys.exit(1)
