"""The circuit of a large model: rank all edges at once by gradients, and confirm the best by patching.

An edge's attribution is the change in its writer's term, times the gradient of the answers' log odds with
respect to what its reader reads. Gradients are averaged along the line from the mean embeddings to the real
ones, since at the real ones a confident model has hardly any (EAP-IG, arXiv:2403.17806).
"""

from functools import cache

import numpy as np

from rasp_anchor.analysis.circuit.ablation import Ablation
from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.batches import Rows
from rasp_anchor.model.gradients import ReaderGradients

_STEPS = 5  # along the line, as in the paper
_TOKENS_AT_ONCE = 256
# Shares of the log odds, on the search's inputs. The last few points can take most of the edges.
_NEARLY_ALL = 0.95
_ENOUGH = 0.85
_SPARSE = 0.025  # of the edges. A larger circuit is taken only if this one is not enough
_FEWEST_EDGES = 32
_HALVINGS = 3  # of the gap between a count of edges that is too few and one that is enough


def attributions(ablation: Ablation) -> Floats:
    """[readers, writers]: about what share of the log odds is lost if that edge alone is cut."""
    scores = np.zeros(ablation.graph.exists.shape)
    places = np.cumsum(ablation.examples.scored).reshape(ablation.examples.scored.shape) - 1
    for rows, length in ablation.run.inputs.batches(_TOKENS_AT_ONCE):
        scored = ablation.examples.scored[rows, :length]
        scores += _of_batch(ablation, rows, scored, ablation.answers[places[rows, :length][scored]])
    return np.asarray(scores * ablation.graph.exists / len(ablation.answers) / ablation.span)


def _of_batch(ablation: Ablation, rows: Rows, scored: Bools, answers: Ints) -> Floats:
    graph, run = ablation.graph, ablation.run
    network = run.model.network
    length = scored.shape[1]
    some = ablation.reader.record(ablation.examples[rows].cut(length))
    some.keep(*{writer.site.whole for writer in graph.writers if writer.site}, sites.resid_pre(0))
    changes = np.stack(
        [
            some.term_of(writer) - ablation.means[number][:length]
            for number, writer in enumerate(graph.writers)
        ]
    )

    def slope(logits: Array) -> Floats:
        return ablation.reader.log_odds_slope(some.among_candidates(logits, scored), answers)

    bos = int(network.architecture.bos)
    of_embeddings = changes[graph.writer_stages == 0].sum(axis=0)
    gradients = ReaderGradients(network, some.with_bos(sites.resid_pre(0)))
    for step in range(_STEPS):
        stream = some.with_bos(sites.resid_pre(0)).copy()
        stream[:, bos:] -= step / _STEPS * of_embeddings
        gradients.add(stream, scored, slope)
    scores = np.zeros(graph.exists.shape)
    for readers, writers, by_reader in gradients.as_writers_see_them():
        flat = by_reader[:, :, bos:].reshape(len(by_reader), -1)
        scores[np.ix_(readers, writers)] = (
            flat @ changes[writers[0] : writers[-1] + 1].reshape(len(writers), -1).T
        )
    return scores / _STEPS


def fewest_that_suffice(ablation: Ablation, scores: Floats) -> Bools:
    """The top edges by size of attribution, in about the least number that patching shows to be enough."""
    graph = ablation.graph
    order = np.argsort(-np.abs(scores), axis=None, kind="stable")

    def top(count: int) -> Bools:
        kept = np.zeros(scores.size, bool)
        kept[order[:count]] = True
        chosen = kept.reshape(scores.shape) & graph.exists
        return np.asarray(chosen & graph.reaching_output(chosen)[:, None])

    recovered = cache(lambda count: ablation.recovered(ablation.keeping(top(count))))
    total = int(graph.exists.sum())
    too_few, enough = 0, min(total, max(_FEWEST_EDGES, int(_SPARSE * total)))
    if _ENOUGH <= recovered(enough) < _NEARLY_ALL:
        return top(enough)
    wanted = _NEARLY_ALL if recovered(enough) >= _NEARLY_ALL else _ENOUGH
    while recovered(enough) < wanted and enough < total:
        too_few, enough = enough, min(2 * enough, total)
    for _ in range(_HALVINGS):
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if recovered(middle) >= wanted else (middle, enough)
    return top(enough)
