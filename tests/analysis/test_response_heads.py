import numpy as np
import pytest

import rasp_anchor as ra
from rasp_anchor.analysis.causal.response_heads import match_heads
from rasp_anchor.tasks.data import task_data

TASK = ra.load_program("addition", max_size=6)
COMPILED, SUMS = TASK.compile(layout="readable"), task_data(TASK).of_size(6, 400)


def with_heads(order, gains):
    """The compiled adder with its heads rearranged, and their outputs scaled."""
    weights = {
        name: w[order] if "attn" in name and "b_O" not in name else w for name, w in COMPILED.weights.items()
    }
    weights["blocks.0.attn.W_O"] = weights["blocks.0.attn.W_O"] * np.array(gains)[:, None, None]
    return COMPILED.with_weights(weights)


def test_heads_are_found_wherever_they_sit_and_however_the_work_is_shared():
    first, second = match_heads(with_heads([1, 0, 1], [0.5, 1, 0.5]), COMPILED, SUMS)
    assert (first.learned, second.learned) == (((0, 1),), ((0, 0), (0, 2)))
    for match in (first, second):
        assert match.attention == pytest.approx(1)
        assert match.interchange == 1
        assert match.trials > 30


def test_a_head_that_attends_rightly_but_is_not_heard_fails_the_interchange():
    for muted in (0, 1):
        match = match_heads(with_heads([0, 1], np.arange(2) != muted), COMPILED, SUMS)[muted]
        assert match.attention == pytest.approx(1)
        assert match.interchange < 0.6


def test_mixed_sizes_are_refused():
    with pytest.raises(ra.RaspAnchorError, match="one size"):
        match_heads(COMPILED, COMPILED, task_data(TASK).draw_sizes(np.random.default_rng(0), 20, 1, 6))
