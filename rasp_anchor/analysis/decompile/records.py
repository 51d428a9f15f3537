"""What `decompile` found, as plain records. `result.json` holds their fields, but for the last two."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from rasp_anchor.analysis.breaking.counterexamples import Counterexample
from rasp_anchor.analysis.causal.records import Completeness, Grade, Pattern, VariableEvidence
from rasp_anchor.analysis.circuit.records import FoundCircuit
from rasp_anchor.analysis.shares import Share
from rasp_anchor.display import Drawable, Exhibited, save_report
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Value
from rasp_anchor.tasks.program import Program


@dataclass(frozen=True, kw_only=True)
class OtherProgram:
    """One that the search also proposed, and the judge tested."""

    statements: str
    agreement: float
    ruled_out: bool
    reason: str


@dataclass(frozen=True, kw_only=True)
class Remainder:
    """What a program that does not explain a model leaves over."""

    heads: list[str]  # needed by the model, and not shown to carry a variable of the program
    share: float  # of the model's answers: those that change when these heads are held at their mean


@dataclass(frozen=True, kw_only=True)
class HeadLine:
    """A line of the program that takes a head, and the model's heads behind it."""

    variable: str
    statement: str
    confirmed: bool  # by the judge. Otherwise the heads only suggested it
    patterns: dict[str, Pattern]  # by head


@dataclass(frozen=True, kw_only=True, repr=False)
class Decompilation(Drawable, Exhibited):
    """The result of `decompile`. Its figures are for inputs that the search never saw.

    Attributes:
        explained: Whether the program gives whole inputs and rare answers as the model does, and passes the
            tests of `compare`.
        reason: A sentence on the outcome.
        program: An `ra.Program` that is ready to compile.
        source: The whole Python file.
        statements: The lines of it that build the S-op, without comments. Models that run the same program
            have the same statements.
        agreement: The share of the model's answers that the program gives.
        answers: The same, with its count and interval.
        whole_inputs: The share of inputs on which it gives every answer.
        grade: The judge's grade, if the program was judged.
        circuit: The edges that the model needs, or None if the time ran out first.
        lines: For each line that takes a head, the model's heads behind it.
        counterexamples: The shortest test inputs on which the program differs from the model.
        remainder: Unless it is explained, the `heads` that are left over, and the `share` of the answers that
            need them.
        others: The other programs that were tested, each `ruled_out` or not.
        is_whole: Whether there are so few inputs that the search and the tests both had them all.
        out_of_time: Whether the budget cut the search or the tests short.

    Examples:
        >>> model = ra.compile(ra.shift(rasp.tokens), vocab=range(8), max_len=5, causal=True)
        >>> found = ra.decompile(model, np.random.default_rng(0).integers(8, size=(1000, 5)))
        >>> found.explained, found.agreement
        (True, 1.0)
        >>> found.program.compile().run([1, 2, 3, 4, 5])[-1]
        4
    """

    format: int = 1
    explained: bool
    agreement: float
    answers: Share
    whole_inputs: Share
    grade: Grade | None
    counterexamples: list[Counterexample]
    reason: str
    source: str
    listing: str  # the part of it that builds the S-op
    statements: str
    variables: list[VariableEvidence]  # the judge's evidence on each of its heads, if it was judged
    completeness: Completeness | None
    others: list[OtherProgram]
    remainder: Remainder | None
    needed_heads: list[str]
    circuit: FoundCircuit | None
    lines: list[HeadLine]
    example: list[Value]  # the input that `lines` show attention on
    searched: int  # inputs
    tested: int
    is_whole: bool
    out_of_time: bool
    seconds: float  # of CPU time
    seed: int
    model: str | None = None
    command: str | None = None  # that repeats it
    program: Program
    inputs: Sequence[Sequence[Value]]  # all that it was found and tested on

    @property
    def expr(self) -> Expr:
        """The program as a tracr S-op."""
        return self.program.expr

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write `program.py`, `inputs.json`, `result.json` and `report.html`. `force` replaces another's."""
        save_report(self, folder, force)

    def __repr__(self) -> str:
        status = "explained" if self.explained else "not explained"
        return f"<Decompilation: {status}, agreement {self.agreement:.3f}>"
