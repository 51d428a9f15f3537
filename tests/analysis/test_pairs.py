import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import rasp_anchor as ra
from rasp_anchor.analysis.causal.pairs import EDITS, edited_pairs, token_kinds
from rasp_anchor.language.values import Vocabulary
from rasp_anchor.tasks.examples import Examples

FILLERS = range(10, 30)


def drawn(*patterns, seed=0, length=8):
    return ra.planted(*patterns, fillers=FILLERS, length=length)(np.random.default_rng(seed), 600)


def test_kinds_are_the_sets_of_tokens_with_a_fixed_count():
    tokens = drawn([[1, 2, 3], FILLERS], [7])
    kinds = token_kinds(tokens)
    found = {frozenset(tokens[kinds == kind].tolist()) for kind in np.unique(kinds)}
    assert found == {frozenset({1, 2, 3}), frozenset({7}), frozenset(FILLERS)}


def test_uniform_tokens_are_all_of_one_kind():
    assert len(np.unique(token_kinds(drawn()))) == 1


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(5, 9), st.integers(0, 99))
def test_every_edit_gives_an_input_that_the_sampler_could_draw(anchors, length, seed):
    tokens = drawn([*[[1, 2]] * anchors, FILLERS], seed=seed, length=length)
    pairs = edited_pairs(
        Examples(Vocabulary(range(30)), (0,), tokens, 0 * tokens), np.random.default_rng(seed)
    )
    pairs = pairs[~pairs.made_by(["free"])]
    assert set(map(tuple, (pairs.source_tokens < 10).tolist())) <= set(map(tuple, (tokens < 10).tolist()))
    changed = (pairs.base.tokens != pairs.source_tokens).sum(axis=1)
    most = {"moved": 2 * anchors, "replaced": 1, "swapped": 2, "renamed": length, "mixed": length}
    for number, edit in enumerate(EDITS[:5]):
        assert changed[pairs.edit == number].min() > 0 and changed[pairs.edit == number].max() <= most[edit]
