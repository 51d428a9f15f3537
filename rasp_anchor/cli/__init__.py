"""The `rasp-anchor` command. The other modules of this folder hold the functions that `_COMMANDS` names."""

import gc
import io
import pkgutil
import sys
import warnings
from collections.abc import Collection, Sequence

import typer

from rasp_anchor.errors import RaspAnchorError

# Each command's function, and its line in --help, in the order shown there.
_COMMANDS = {
    "list": ("programs:list_programs", "List the catalogue, or describe one program."),
    "run": ("running:run", "Run a program, a model file or a checkpoint."),
    "explain": ("running:explain", "Write a page that steps through a model on an input."),
    "compile": ("programs:compile_command", "Compile a program, and show what each layer holds."),
    "verify": ("programs:verify_command", "Check that a model gives its program's outputs."),
    "data": ("training:data", "Write a task's training and test examples."),
    "train": ("training:train", "Train one network on a task."),
    "compare": ("compare:compare_command", "Say whether trained models run a task's program."),
    "circuit": ("circuit:circuit_command", "Find the edges that a model needs for its answers."),
    "decompile": ("decompile:decompile_command", "Find the RASP program that a model runs."),
    "export": ("exporting:export_command", "Write a model for Hugging Face or TransformerLens."),
    "generate": ("generate:generate", "Answer a prompt token by token."),
    "patch": ("compare:patch_command", "Draw the head-by-position patching map."),
    "play": ("play:play", "Write RASP in the browser, and watch its weights run."),
    "repl": ("repl:repl", "Type RASP, and see each definition on a running example."),
    "reproduce": ("studies:reproduce_command", "Run a published experiment, or one of ours."),
    "scan": ("heads:scan_command", "Score every head for shift and broadcast."),
    "simulate": ("simulate:simulate", "Compute an attention layer with the compiled simulator."),
    "sweep": ("sweep:sweep", "Train and judge every task, recipe and seed."),
    "vectors": ("heads:vectors_command", "Find the heads that carry a task, and their function vector."),
}
_TAKE_TOKENS = ("run", "explain", "generate")  # and a token such as -3 looks like an option


def build_app(wanted: Collection[str] = _COMMANDS) -> typer.Typer:
    """The application. Only the `wanted` commands are imported, and the others are just listed."""
    app = typer.Typer(
        help="Compile RASP programs to exact transformers, and test whether training finds their algorithm.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, (home, summary) in _COMMANDS.items():
        function = pkgutil.resolve_name(f"{__name__}.{home}") if name in wanted else _not_imported
        settings = {"ignore_unknown_options": name in _TAKE_TOKENS}
        app.command(name, short_help=summary, context_settings=settings)(function)
    return app


def _not_imported() -> None:
    raise AssertionError("A command ran that the command line does not name")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line, by default the process's. Exits with 0, 1 if a check failed, or 2 for bad input."""
    # On Windows, redirected output is not UTF-8. A character that it lacks is then written as \u2192.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        try:
            app = build_app(wanted=sys.argv[1:] if arguments is None else arguments)
            if arguments is None:
                # What is imported lasts as long as the process. Searching it for garbage, above all on the
                # way out, would take a quarter of a short command's time.
                gc.freeze()
            app(arguments, prog_name="rasp-anchor")
        except RaspAnchorError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)
