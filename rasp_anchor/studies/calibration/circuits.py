"""How well `find_circuit` recovers known circuits: a compiled model's edges, a steered one's heads."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from rasp_anchor.analysis.circuit.search import find_circuit
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.edges import OUTPUT, Edge, Node
from rasp_anchor.model.forward import Network
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import record
from rasp_anchor.studies.study import Table
from rasp_anchor.tasks.task import Task

_INPUTS = 200
_ROUNDING = 1e-5  # of the largest signal that a reader gets


@dataclass(frozen=True)
class Recovery:
    what: str
    true: int
    found: int
    both: int

    @classmethod
    def of(cls, what: str, true: Collection[object], found: Collection[object]) -> "Recovery":
        return cls(what, len(true), len(found), len(set(true) & set(found)))


def of_compiled(model: Model, task: Task) -> Recovery:
    inputs = np.asarray(task.sampler(np.random.default_rng(0), _INPUTS)).tolist()
    return Recovery.of(
        "edges of compiled models", wired_edges(model, inputs), find_circuit(model, task).edges
    )


def of_steered(model: Model, task: Task) -> Recovery:
    """Steering says which heads work, and nothing of the MLPs."""
    assigned = {head for found in model.info["follows"]["variables"].values() for head in found["heads"]}
    found = set(find_circuit(model, task).nodes) & set(map(str, model.network.heads))
    return Recovery.of("heads of steered models", assigned, found)


def wired_edges(model: Model, inputs: Sequence[Sequence[object]]) -> list[Edge]:
    """The edges that carry anything towards the output, read off the weights of a model with no norms.

    That is where a writer's term varies, on these inputs, in a direction that the reader's weights pick up.
    """
    graph = model.network.graph
    run = record(model, inputs)
    carries = np.zeros_like(graph.exists)
    terms = [run.term_of(writer).reshape(-1, model.network.width) for writer in graph.writers]
    for number, reader in enumerate(graph.readers):
        weights = _weights_of(model.network, reader)
        spreads = np.array([np.ptp(term @ weights, axis=0).max() for term in terms]) * graph.exists[number]
        carries[number] = spreads > _ROUNDING * spreads.max()
    return graph.edges_in(carries & graph.reaching_output(carries)[:, None])


def _weights_of(network: Network, reader: Node) -> Array:
    if reader.name == OUTPUT:
        return network.weights["W_U"]
    assert reader.site
    if not reader.letter:
        return network.weight(reader.site.layer, "mlp.W_in")
    weights: Array = network.weight(reader.site.layer, f"attn.W_{reader.letter.upper()}")[reader.site.index]
    return weights


def table(recoveries: Sequence[Recovery]) -> Table:
    rows = []
    for what in dict.fromkeys(each.what for each in recoveries):
        own = [each for each in recoveries if each.what == what]
        true, found, both = (sum(getattr(each, count) for each in own) for count in ("true", "found", "both"))
        rows.append([what, len(own), true, found, both / found, both / true])
    return Table("Circuits that are known", ["what", "models", "true", "found", "precision", "recall"], rows)
