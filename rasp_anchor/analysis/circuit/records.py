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
    """The edges that a model needs. Its figures are for inputs that the search never saw."""

    edges: list[Edge]  # in the order of their readers
    effects: list[float]  # for each, about what share of the answers' log odds is lost without it
    total_edges: int  # in the model
    nodes: list[str]  # the writers in `edges` and the owners of their readers, in the order of the pass
    owners: dict[str, str]  # for each reader, the head or MLP that it is part of
    whole_inputs: Share  # on which the circuit gives every scored answer of the model
    answers: Share
    recovered: float  # of the answers' log odds: 1 is the model's, and 0 that with every edge cut
    baseline: Baseline  # what stands in for a writer: its mean over all positions, or at each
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
