"""The head-by-position patching map, which needs no program: it shows where a model's answer comes from."""

import numpy as np

from rasp_anchor.analysis.causal.foreign import in_tokens_of
from rasp_anchor.analysis.causal.hypothesis import restricted
from rasp_anchor.analysis.causal.pairs import (
    MINIMAL_EDITS,
    InputPairs,
    Pairs,
    bases_and_sources,
    edited_pairs,
)
from rasp_anchor.analysis.causal.records import PatchingMap
from rasp_anchor.analysis.causal.samples import sized_for
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.datasets import load_data
from rasp_anchor.language.values import NUMERICAL_TOLERANCE, Bools, Floats
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import PAD, Examples, last_positions, pad, stack
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recordings import record_examples
from rasp_anchor.tasks.task import Task

MOST_PAIRS = 64
_DRAWN = 1000
_MULTIPLICATIONS = 2e11  # that a map for a report may take, about
_TRIED_A_PAIR = 8  # most edits leave the answer as it is


def map_of_task(model: Model, task: Task | PromptTask, count: int | None) -> PatchingMap:
    """The map over minimal pairs of the task's inputs."""
    data = load_data(sized_for(task, model.max_len))
    model = in_tokens_of(model, task.vocabulary.tokens, data.outputs)
    rng = np.random.default_rng(0)
    sample = data.draw(rng, max(_DRAWN, 2 * (count or 0)), "train")
    model = model.for_inputs(sample.inputs())
    count = count or affordable_pairs(model, int(sample.lengths.max()))
    return _or_refusal(model, minimal_pairs(edited_pairs(sample, rng), count), count)


def map_of_pairs(model: Model, given: InputPairs, count: int | None, program: Program | None) -> PatchingMap:
    """The map over these pairs, read at their last position. `program` assigns any position IDs."""
    bases, sources = bases_and_sources(given)
    model = model.for_inputs([*bases, *sources])
    tokens = pad(model.vocabulary, bases)
    positions = None
    if program and program.assign_positions and model.architecture.position_ids:
        positions = stack([np.array([program.assign_positions(base)]) for base in bases])
    elif model.circuit and not model.architecture.position_ids:
        model.run_batch([*bases, *sources])  # raises if one of them breaks an assumption
    unlabelled = np.where(last_positions(tokens), 0, PAD)
    examples = Examples(model.vocabulary, (None,), tokens, unlabelled, positions)
    return _or_refusal(model, Pairs.given(examples, sources), count or len(bases))


def _or_refusal(model: Model, pairs: Pairs, count: int) -> PatchingMap:
    if not model.network.heads:
        raise RaspAnchorError("This model has no attention heads. Patch one that selects or aggregates.")
    if found := patching_map(model, pairs, count):
        return found
    raise RaspAnchorError(
        "The model gives the same answer on the base and the source of every pair, so there is nothing to "
        "move. Give pairs that it answers differently."
    )


def affordable_pairs(model: Model, length: int) -> int:
    """How many pairs a quick map can average over."""
    each = len(model.network.heads) * length * length * model.parameters / 4
    return int(np.clip(_MULTIPLICATIONS / max(each, 1), 2, MOST_PAIRS))


def minimal_pairs(pairs: Pairs, count: int) -> Pairs:
    """Enough of a task's pairs for a map over `count` of them, all of the commonest length."""
    pairs = pairs[pairs.made_by([*MINIMAL_EDITS, "given"])]
    lengths = pairs.base.lengths
    if not len(pairs):
        return pairs
    return pairs[lengths == np.bincount(lengths).argmax()][: _TRIED_A_PAIR * count]


def patching_map(model: Model, pairs: Pairs, count: int) -> PatchingMap | None:
    """The map over up to `count` pairs that the model answers differently. None if there is none, or no head.

    The answer is read at the last scored position where it differs.
    """
    heads = model.network.heads
    if not heads or not len(pairs):
        return None
    differs = _answers_differ(model, pairs)
    rows = np.flatnonzero(differs.any(axis=1))[:count]
    if not len(rows):
        return None
    up_to_last = np.logical_or.accumulate(differs[rows, ::-1], axis=1)[:, ::-1]
    targets = last_positions(np.where(up_to_last, 0, -1))
    examples = restricted(pairs.base[rows], pairs.base.labels[rows], targets)
    base = record_examples(model, examples).keep(*{head.whole for head in heads})
    source = record_examples(model, pairs[rows].source).keep(*{head.whole for head in heads})
    on_base, on_source = base.logits_at(targets), source.logits_at(targets)

    def towards_source(logits: Array) -> Floats:
        if model.readout.numerical:
            return np.asarray(logits[:, 0] * np.sign(on_source[:, 0] - on_base[:, 0]))
        each = np.arange(len(logits))
        return np.asarray(logits[each, on_source.argmax(axis=1)] - logits[each, on_base.argmax(axis=1)])

    low, high = towards_source(on_base).mean(), towards_source(on_source).mean()
    length = int(examples.lengths.max())
    changes = np.array([(source[head] != base[head]).any(axis=(0, 2))[:length] for head in heads])
    patches = [
        [Intervention(heads[row], source, at=np.arange(targets.shape[1]) == position)]
        for row, position in np.argwhere(changes)
    ]
    effects = np.zeros(changes.shape)
    means = base.try_each(patches, targets, lambda logits: towards_source(logits).mean())
    effects[changes] = (means - low) / (high - low)
    return PatchingMap(
        heads=list(map(str, heads)),
        effects=[row.round(3).tolist() for row in effects],
        pairs=len(rows),
        base=examples.inputs()[0],
        source=pairs[rows].source.inputs()[0],
    )


def _answers_differ(model: Model, pairs: Pairs) -> Bools:
    scored = pairs.base.scored
    on_base = record_examples(model, pairs.base).logits_at(scored)
    on_source = record_examples(model, pairs.source).logits_at(scored)
    differs = np.zeros(scored.shape, bool)
    if model.readout.numerical:
        differs[scored] = abs(on_base[:, 0] - on_source[:, 0]) > NUMERICAL_TOLERANCE
    else:
        differs[scored] = on_base.argmax(axis=1) != on_source.argmax(axis=1)
    return differs
