"""The head-by-position patching map, which needs no program: it shows where a model's answer comes from."""

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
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
from rasp_anchor.analysis.foreign import in_tokens_of
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.datasets import load_data
from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import PAD, Examples, Labels, last_positions, pad, stack
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task

MOST_PAIRS = 64
_DRAWN = 1000
_MULTIPLICATIONS = 2e11  # that a map for a report may take, about
_TRIED_A_PAIR = 8  # most edits leave the answer as it is


def map_of_task(model: Model, task: Task | PromptTask, count: int | None) -> PatchingMap:
    """The map over minimal pairs of the task's inputs."""
    data = load_data(sized_for(task, model.max_len))
    model = data.read(in_tokens_of(model, task.vocabulary.tokens, data.outputs))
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
    labels = Labels()
    reader = TaskModel(model, labels)
    scored = pairs.base.scored

    def answers_to(examples: Examples) -> tuple[Array, Ints]:
        """The logits at the scored positions, and the answers as [pairs, length]."""
        logits = reader.record(examples).logits_at(scored)
        answers = np.full(scored.shape, PAD)
        answers[scored] = labels.codes(model.readout.decode(logits))
        return logits, answers

    base_logits, base_answers = answers_to(pairs.base)
    _, source_answers = answers_to(pairs.source)
    differs = np.zeros(scored.shape, bool)
    differs[scored] = (base_answers != source_answers)[scored] & ~reader.gives(
        base_logits, source_answers[scored]
    )
    rows = np.flatnonzero(differs.any(axis=1))[:count]
    if not len(rows):
        return None
    up_to_last = np.logical_or.accumulate(differs[rows, ::-1], axis=1)[:, ::-1]
    targets = last_positions(np.where(up_to_last, 0, -1))
    examples = restricted(pairs.base[rows], pairs.base.labels[rows], targets)
    before, after = base_answers[rows][targets], source_answers[rows][targets]
    layers = {head.whole for head in heads}
    base = reader.record_for_patching(examples, after).keep(*layers)
    sources = restricted(pairs[rows].source, pairs.base.labels[rows], targets)
    source = reader.record_for_patching(sources, before).keep(*layers)
    on_base, on_source = base.logits_at(targets), source.logits_at(targets)

    def towards_source(logits: Array) -> Floats:
        return reader.preference(logits, after, before)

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
