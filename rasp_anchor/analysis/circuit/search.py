"""`find_circuit`: search for the edges on some inputs, and measure them on others."""

from typing import get_args

from rasp_anchor.analysis.circuit.ablation import Ablation
from rasp_anchor.analysis.circuit.attribution import attributions, fewest_that_suffice
from rasp_anchor.analysis.circuit.pruning import Pruning
from rasp_anchor.analysis.circuit.records import Baseline, FoundCircuit, Method
from rasp_anchor.analysis.inputs import InputSource, model_on_inputs, trimmed
from rasp_anchor.analysis.shares import Share
from rasp_anchor.errors import unknown
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.edges import OUTPUT
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import Examples

_FEWEST_INPUTS = 8
_MOST_INPUTS = 400  # to search on, and as many to measure on
_FEWEST_PRUNED = 100  # inputs. On fewer, pruning would miss rare causes
_MOST_TOKENS = 10_000
_ATTRIBUTED_TOKENS = 1000  # a mean of gradients needs far fewer
_PRUNING_BUDGET = 1e12  # multiplications, which is about half a minute


def find_circuit(
    model: Model,
    inputs: InputSource | str,
    *,
    scored: Expr | None = None,
    method: str | None = None,
    baseline: str | None = None,
    seed: int = 0,
) -> FoundCircuit:
    """The edges that a model needs for its answers. Every other edge can carry its writer's mean instead.

    The result has `edges`, each with a `writer` and a `reader`, and says how much of the model's behaviour
    they keep on inputs that the search never saw.

    Args:
        model: A trained, pretrained or compiled model.
        inputs: Lists of tokens, of any lengths. Or a task, or its name, of which only the inputs are used.
        scored: An S-op that is true where the output is an answer. The default is the task's, or the last.
        method: "pruning" tries to cut every edge, and keeps whole inputs' answers. "attribution" ranks the
            edges by gradients, and keeps 85% or more of the answers' log odds. The default is pruning, if it
            is quick.
        baseline: "mean" is a writer's mean over all positions. "position" is its mean at each position, under
            which no edge is needed for what the position alone settles. That is the default for attribution,
            since a language model's terms differ vastly by position.
        seed: Draws the inputs, and divides them between the search and the measurement.

    Examples:
        >>> task = ra.load_program("identity", keys=(20, 29))
        >>> circuit = ra.find_circuit(task.compile(), task)
        >>> [str(edge) for edge in circuit.edges if edge.writer == "L0H0"]
        ['L0H0 → L1H0.k']

    Note:
        An edge covers all positions. Pruning is greedy: of two heads that each suffice it keeps the earlier,
        and it may cut a cause that decides under 1 input in 200. An edge can be needed only because its mean
        puts the reader out of its usual range.
    """
    for kind, name, known in ("method", method, Method), ("baseline", baseline, Baseline):
        if name is not None and name not in get_args(known):
            raise unknown(kind, str(name), get_args(known))
    model, sample = model_on_inputs(model, inputs, scored, seed, _FEWEST_INPUTS)
    return circuit_on(model, sample.search, sample.test, method, baseline)


def inputs_to_prune_on(model: Model, examples: Examples, *, quickly: bool = False) -> int:
    """How many of these pruning can afford, or 0 if that is too few."""
    length = examples.lengths.mean()
    network = model.network
    a_token = model.parameters - network.weights["W_E"].size + 2 * network.blocks * network.width * length
    budget = _PRUNING_BUDGET / 10 if quickly else _PRUNING_BUDGET
    affordable = int(budget / (network.graph.exists.sum() * a_token * length))
    wanted = min(len(examples), _MOST_INPUTS, max(_FEWEST_PRUNED, int(_MOST_TOKENS / length)))
    return min(wanted, affordable) if affordable >= min(wanted, _FEWEST_PRUNED) else 0


def circuit_on(
    model: Model, search: Examples, test: Examples, method: str | None = None, baseline: str | None = None
) -> FoundCircuit:
    count = inputs_to_prune_on(model, search)
    prunes = method == "pruning" if method else count > 0
    by_position = baseline == "position" if baseline else not prunes
    if not prunes:
        count = max(_FEWEST_INPUTS, int(_ATTRIBUTED_TOKENS / search.lengths.mean()))
    count = count or _FEWEST_PRUNED
    searching = Ablation(model, trimmed(search[:count]))
    measuring = Ablation(model, trimmed(test[: count if prunes else 2 * count]))
    longest = max(search.tokens.shape[1], test.tokens.shape[1])
    searching.means = measuring.means = searching.measure_means(
        "position" if by_position else "mean", longest
    )

    if prunes:
        kept, effects = Pruning(searching).prune()
    else:
        effects = attributions(searching)
        kept = fewest_that_suffice(searching, effects)

    graph = searching.graph
    edges = graph.edges_in(kept)
    behaviour = measuring.keeping(kept)
    readers = [graph.readers[graph.reader_numbers[edge.reader]] for edge in edges]
    owners = {reader.name: reader.owner for reader in readers}
    involved = {*(edge.writer for edge in edges), *owners.values()}
    return FoundCircuit(
        edges=edges,
        effects=effects[kept].round(4).tolist(),
        total_edges=int(graph.exists.sum()),
        nodes=[*(writer.name for writer in graph.writers if writer.name in involved), OUTPUT],
        owners=owners,
        whole_inputs=Share.of(behaviour.keeps_input),
        answers=Share.of(behaviour.keeps_answer),
        recovered=round(measuring.recovered(behaviour), 4),
        baseline="position" if by_position else "mean",
        method="pruning" if prunes else "attribution",
        searched=len(searching.examples),
    )
