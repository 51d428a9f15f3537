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
    expr: Expr
    vocab: Iterable[Value]
    max_len: int
    causal: bool = False
    name: str = ""  # the loader fills it in
    description: str = ""  # one line
    example: Sequence[Value] = ()  # an input to show
    layout: str = "readable"  # what the commands compile to unless told otherwise
    position_ids: tuple[int, ...] = ()  # how many IDs each table has, if the program assigns positions
    assign_positions: Callable[[Sequence[Value]], PositionIds] | None = None  # the IDs of one input

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.vocab)

    def compile(
        self, *, layout: str | None = None, backend: str = "native", limits: Limits | None = None
    ) -> Model:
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
