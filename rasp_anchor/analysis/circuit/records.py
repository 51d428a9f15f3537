"""What `find_circuit` found."""

import os
from dataclasses import dataclass
from typing import Literal

from rasp_anchor.analysis.shares import Share
from rasp_anchor.display import Drawable, Exhibited, save_report
from rasp_anchor.model.edges import Edge

Baseline = Literal["mean", "position"]
Method = Literal["pruning", "attribution"]


@dataclass(frozen=True, kw_only=True, repr=False)
class FoundCircuit(Drawable, Exhibited):
    """The result of `find_circuit`. Its figures are for inputs that the search never saw.

    Attributes:
        edges: The edges that the model needs, in the order of their readers.
        effects: For each of them, about what share of the answers' log odds is lost without it.
        total_edges: How many edges the model has.
        whole_inputs: The share of inputs that keep every scored answer when all other edges are cut.
        answers: The share of single answers that are kept.
        recovered: The share of the answers' log odds that is left: 1 is the whole model's, and 0 that with
            every edge cut.
        baseline: What stands in for a writer: its mean over all positions, or at each.
        method: How the edges were found.

    Examples:
        >>> task = ra.load_program("identity", keys=(20, 29))
        >>> circuit = ra.find_circuit(task.compile(), task)
        >>> len(circuit.edges), circuit.whole_inputs.value
        (6, 1.0)
    """

    edges: list[Edge]
    effects: list[float]
    total_edges: int
    nodes: list[str]  # the writers in `edges` and the owners of their readers, in the order of the pass
    owners: dict[str, str]  # for each reader, the head or MLP that it is part of
    whole_inputs: Share
    answers: Share
    recovered: float
    baseline: Baseline
    method: Method
    searched: int  # inputs
    model: str = "the model"
    command: str | None = None  # that repeats it

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the record, the page, the figure and the table in `folder`. `force` replaces another's."""
        save_report(self, folder, force)

    def __repr__(self) -> str:
        size = f"{len(self.edges):,} of {self.total_edges:,} edges"
        return f"<Circuit of {size}, which keep {self.whole_inputs.value:.0%} of whole inputs>"
