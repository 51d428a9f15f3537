"""`Program`: a RASP expression with all that compiling it needs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from rasp_anchor.compiler.driver import compile
from rasp_anchor.display import Drawable
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.limits import Limits
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Value, Vocabulary
from rasp_anchor.model.model import Model


@dataclass(frozen=True, eq=False, kw_only=True)
class Program(Drawable):
    """A RASP expression with its vocabulary and length, as the commands and the catalogue take it.

    Args:
        expr: The tracr S-op that gives the output.
        vocab: The tokens that an input may hold.
        max_len: The most tokens in an input.
        causal: Whether a position sees only itself and earlier ones.
        name: What messages and folders call it. `ra.load_program` fills it in.
        description: One line for `rasp-anchor list`.
        example: An input that `explain` and the reports show.
        layout: What it compiles to unless told otherwise: `readable` or `compact`.
        position_ids: How many IDs each position table has, if the program reads `ra.position_ids()`.
        assign_positions: For such a program, a function from an input to one list of IDs a table.

    Examples:
        >>> program = ra.Program(expr=ra.shift(rasp.tokens), vocab="abc", max_len=4)
        >>> program.compile(layout="compact").run(list("abc"))
        [None, 'a', 'b']

    Note:
        A program never changes, so make a variant with `dataclasses.replace`. It has no data: to train on it,
        make it an `ra.Task`.
    """

    expr: Expr
    vocab: Iterable[Value]
    max_len: int
    causal: bool = False
    name: str = ""
    description: str = ""
    example: Sequence[Value] = ()
    layout: str = "readable"
    position_ids: tuple[int, ...] = ()
    assign_positions: Callable[[Sequence[Value]], PositionIds] | None = None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.vocab)

    def compile(
        self, *, layout: str | None = None, backend: str = "native", limits: Limits | None = None
    ) -> Model:
        """`ra.compile` on this program. `layout` overrides its own; the other arguments are passed on."""
        # The compiler checks the size of a vocabulary before reading it. An iterator is read only once.
        vocab = self.vocab if isinstance(self.vocab, Collection) else self.vocabulary.given
        return compile(
            self.expr,
            vocab=vocab,
            max_len=self.max_len,
            causal=self.causal,
            layout=layout or self.layout,
            backend=backend,
            limits=limits,
            position_ids=self.position_ids,
        )
