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
    """The result of `decompile`."""

    format: int = 1
    explained: (
        bool  # it gives whole inputs and rare answers as the model does, and passes the tests of `compare`
    )
    agreement: float  # its share of the model's answers, on inputs that the search never saw
    answers: Share  # `agreement`, with its count and interval
    whole_inputs: Share  # on which it gives every answer
    grade: Grade | None  # the judge's, if it was judged
    counterexamples: list[Counterexample]  # the shortest test inputs on which it differs from the model
    reason: str
    source: str  # the whole Python file
    listing: str  # the part of it that builds the S-op
    statements: str  # that without its comments, and so the same for models that run the same program
    variables: list[VariableEvidence]  # the judge's evidence on each of its heads, if it was judged
    completeness: Completeness | None
    others: list[OtherProgram]
    remainder: Remainder | None  # None if it is explained
    needed_heads: list[str]
    circuit: FoundCircuit | None  # None if the time ran out first
    lines: list[HeadLine]
    example: list[Value]  # the input that `lines` show attention on
    searched: int  # inputs
    tested: int
    is_whole: bool  # there are so few inputs that the search and the tests both had them all
    out_of_time: bool  # the time budget cut the search or the tests short
    seconds: float  # of CPU time
    seed: int
    model: str | None = None
    command: str | None = None  # that repeats it
    program: Program  # ready to compile
    inputs: Sequence[Sequence[Value]]  # all that it was found and tested on

    @property
    def expr(self) -> Expr:
        return self.program.expr

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write `program.py`, `inputs.json`, `result.json` and `report.html`. `force` replaces another's."""
        save_report(self, folder, force)

    def __repr__(self) -> str:
        status = "explained" if self.explained else "not explained"
        return f"<Decompilation: {status}, agreement {self.agreement:.3f}>"
