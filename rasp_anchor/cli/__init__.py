"""The `rasp-anchor` command. Each module parses the arguments of the commands in its `COMMANDS`."""

import importlib
import io
import pkgutil
import sys
import warnings
from collections.abc import Callable, Sequence

import typer

from rasp_anchor.errors import RaspAnchorError

# In --help, before the rest.
_FIRST = ("list", "run", "explain", "compile", "verify", "data", "train", "compare", "circuit", "decompile")


def build_app() -> typer.Typer:
    """The application, with the commands of every module in this folder."""
    app = typer.Typer(
        help="Compile RASP programs to exact transformers, and test whether training finds their algorithm.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)  # without a callback, typer would take a lone command for the whole program
    commands: dict[str, Callable[..., None]] = {}
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        commands |= getattr(module, "COMMANDS", {})
    for name in [*_FIRST, *sorted(commands.keys() - _FIRST)]:
        # Tokens such as -3 look like options, so commands that take tokens say `takes_tokens = True`.
        settings = {"ignore_unknown_options": getattr(commands[name], "takes_tokens", False)}
        app.command(name, context_settings=settings)(commands[name])
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line, by default the process's. Exits with 0, 1 if a check failed, or 2 for bad input."""
    # On Windows, redirected output is not UTF-8. A character that it lacks is then written as \u2192.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        try:
            build_app()(arguments, prog_name="rasp-anchor")
        except RaspAnchorError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)
