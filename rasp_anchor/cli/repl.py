"""The command `repl`."""

import inspect
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from rasp_anchor.atomic import write_atomically
from rasp_anchor.cli.common import Causal, MaxLen, Vocab
from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.results import check_file
from rasp_anchor.files.text_programs import text_program
from rasp_anchor.files.text_settings import Settings, parse_vocab, settings_in, spell_vocab
from rasp_anchor.language.text.session import Session
from rasp_anchor.language.text.source import Source, TextError
from rasp_anchor.language.text.syntax import Node, parse
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import Model
from rasp_anchor.report.definitions import shown
from rasp_anchor.report.explain import explain_model, is_explain_page
from rasp_anchor.report.layers import describe_layers, show_layers
from rasp_anchor.report.trace import trace, trace_table
from rasp_anchor.tasks.program import Program

_HELP = """\
Type a statement, such as: same = select(tokens, tokens, ==);   A name alone shows its value.
  set example "abba"     change the running example
  :compile [NAME]        compile an s-op, by default the last, and run the weights on the example
  :vocab TOKENS          the tokens to compile for, such as abc or 0..9. By default, the example's
  :save FILE [NAME]      write the statements (.rasp), the model (.safetensors) or its page (.html)
  :history               list the statements that have run
  exit                   leave"""


class Repl:
    """Runs what is typed, and shows each definition. A statement that fails is reported and not kept."""

    def __init__(self, vocab: list[Value] | None, max_len: int | None, causal: bool) -> None:
        self.session = Session()
        self.session.example = list("hello") if vocab is None else (vocab * 5)[: min(5, max_len or 5)]
        self.vocab = vocab
        self.max_len = max_len
        self.causal = causal
        self.history: list[str] = []
        self.has_failed = False
        self.unfinished = ""
        self._saved: dict[Path, bytes] = {}  # what was written to each file

    def take(self, line: str, *, may_end: bool) -> None:
        """Read one line. With `may_end`, a statement that lacks only its semicolon is complete."""
        is_command = line.lstrip().startswith(":") and line.lstrip()[1:2].isalpha()
        if is_command:
            self.finish()
            with self._errors_reported():
                self._command(line.strip()[1:])
            return
        text = self.unfinished + line + "\n"
        self.unfinished = ""
        with self._errors_reported():
            try:
                statements = self._parsed(text)
            except TextError as error:
                if not error.is_unfinished:
                    raise
                statements = self._completed(text) if may_end else ()
                if not statements:
                    self.unfinished = text
            self._run_typed(statements)

    def finish(self) -> None:
        """No more of an unfinished statement will come."""
        text, self.unfinished = self.unfinished, ""
        with self._errors_reported():
            self._run_typed(self._completed(text) or self._parsed(text))

    def run(self, statements: tuple[Node, ...]) -> None:
        for statement in statements:
            if not self.session.has_exited:
                self._run_one(statement)

    def _run_typed(self, statements: tuple[Node, ...]) -> None:
        for statement in statements:  # parsed again, since in the history each starts a line
            self.run(self._parsed(statement.text))

    def _parsed(self, text: str) -> tuple[Node, ...]:
        """Lines are numbered as in the history, so that messages and pages can point into that."""
        earlier = "".join(statement + "\n" for statement in self.history)
        source = Source.of(earlier + text, "typed.rasp")
        return parse(source, start=len(earlier))

    def _completed(self, text: str) -> tuple[Node, ...]:
        with suppress(TextError):
            return self._parsed(text.rstrip() + ";")
        return ()

    def _run_one(self, statement: Node) -> None:
        session = self.session
        defined = session.scope.maps[0]
        before = dict(defined)
        try:
            with session.fresh_limits():
                session.execute(statement)
        except (RaspAnchorError, KeyboardInterrupt):  # a loop may have assigned some names already
            with session.fresh_limits():
                defined.clear()
                defined.update(before)
            raise
        if statement.kind != "exit":
            self.history.append(statement.text)

        names = [name for name in defined if name != "out" and defined[name] is not before.get(name)]
        if statement.kind == "assignment":
            names = [target.text for target in statement.children[0].children]
        if statement.kind == "set_example":
            print(shown("example", session.example, [], causal=False))
        if statement.kind == "load":
            print(f"  loaded {', '.join(names) or 'nothing new'}")
        elif statement.kind == "evaluation":
            label = statement.children[0].text
            self._show(label if label.isidentifier() else "out", defined["out"])
        else:
            for name in names:
                self._show(name, defined[name])

    def _show(self, name: str, value: object) -> None:
        try:
            print(shown(name, value, self.session.example or [], causal=self.causal))
        except RaspAnchorError as error:  # the definition stands, since another example may suit it
            print(f'  {name} has no value on the example: {error} For another input: set example "..."')

    @contextmanager
    def _errors_reported(self) -> Iterator[None]:
        try:
            yield
        except RaspAnchorError as error:
            self.has_failed = True
            sys.stdout.flush()
            print(f"Error: {error}", file=sys.stderr)

    def _command(self, line: str) -> None:
        word, _, rest = line.partition(" ")
        commands: dict[str, Callable[..., None]] = {
            "compile": self._compile,
            "help": lambda: print(_HELP),
            "history": lambda: print(*self.history, sep="\n"),
            "save": self._save,
            "vocab": self._set_vocab,
        }
        if word not in commands:
            raise unknown("command", word, commands)
        try:
            arguments = [rest] if word == "vocab" else shlex.split(rest.removesuffix(";"))
            inspect.signature(commands[word]).bind(*arguments)
        except (TypeError, ValueError):
            raise RaspAnchorError(f":{word} does not take that. :help shows how to write it.") from None
        commands[word](*arguments)

    def _set_vocab(self, text: str) -> None:
        self.vocab = parse_vocab(text)

    def _compiled(self, name: str) -> tuple[Program, Model]:
        program = text_program(self.session, name, vocab=self.vocab, max_len=self.max_len, causal=self.causal)
        return program, program.compile()

    def _compile(self, name: str = "") -> None:
        program, model = self._compiled(name)
        assert model.circuit
        layers = {"program": program.name} | describe_layers(model, model.circuit)
        show_layers(layers, Console(markup=False, highlight=False, emoji=False, soft_wrap=True))
        print(f"It takes up to {model.max_len} tokens of {model.vocabulary.summary()}.")
        record = trace(model, self.session.example or [])
        print(f"\nThe weights on the example:\n{trace_table(model, record)}")
        if record["refusal"]:
            raise RaspAnchorError(record["refusal"])

    def _save(self, file: str, name: str = "") -> None:
        path = Path(file).expanduser()
        suffix = path.suffix.lower()
        if suffix not in (".rasp", ".safetensors", ".html"):
            raise RaspAnchorError(f"Cannot tell what {file} is. End it in .rasp, .safetensors or .html.")
        is_as_saved = path.is_file() and path.read_bytes() == self._saved.get(path)
        if path.exists() and not is_as_saved and not is_explain_page(path):
            raise RaspAnchorError(f"{file} exists already. Choose another name.")
        check_file(path, force=True)
        if suffix == ".rasp":
            vocab = spell_vocab(self.vocab) if self.vocab else ""
            settings = Settings(vocab=vocab, max_len=self.max_len or 0, causal=self.causal, output=name)
            write_atomically(path, settings.line() + "".join(statement + "\n" for statement in self.history))
        else:
            program, model = self._compiled(name)
            is_page = suffix == ".html"
            (explain_model(model, program, self.session.example or [], None) if is_page else model).save(path)
        self._saved[path] = path.read_bytes()
        print(f"  Wrote {file}")


@contextmanager
def _line_history() -> Iterator[None]:
    """Let the arrow keys recall lines, those of earlier runs too. Windows has no readline."""
    try:
        import readline
    except ImportError:
        yield
        return
    file = Path(typer.get_app_dir("rasp-anchor"), "history")
    readline.set_history_length(1000)
    with suppress(OSError):
        readline.read_history_file(file)
    try:
        yield
    finally:
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            readline.write_history_file(file)


def _converse(loop: Repl) -> None:
    example = " ".join(map(str, loop.session.example or []))
    print(f"The running example is: {example}. Type :help for the commands.")
    while not loop.session.has_exited:
        try:
            loop.take(input(".. " if loop.unfinished else ">> "), may_end=True)
        except KeyboardInterrupt:
            loop.unfinished = ""
            print("\n  Cancelled. To leave, type exit.")
        except EOFError:
            print()
            break


def repl(
    file: Annotated[str | None, typer.Argument(metavar="[FILE.rasp]", help="Run this file first.")] = None,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
) -> None:
    """Type RASP, and see each definition on a running example."""
    source = Source.read(file) if file else Source("typed.rasp", "")
    settings = settings_in(source)
    tokens = settings.tokens() if vocab is None else parse_vocab(vocab)
    loop = Repl(tokens, max_len or settings.max_len or None, causal or settings.causal)
    if vocab is None and settings.input:
        loop.session.example = settings.example()
    loop.run(parse(source))
    if sys.stdin.isatty():
        with _line_history():
            _converse(loop)
        return
    for line in sys.stdin:  # from a pipe, the next line may continue a statement, as in a file
        if not loop.session.has_exited:
            loop.take(line.rstrip("\r\n"), may_end=False)
    loop.finish()
    if loop.has_failed:
        raise typer.Exit(2)
