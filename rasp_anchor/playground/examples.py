"""The playground's menu."""

from rasp_anchor.playground.draft import Draft

_SHIFT_AND_BROADCAST = """\
# The answer is the token after the 3.

# One head looks one place back, and marks that token.
after_anchor = shift(tokens == "3", 1, False);

# A second head copies it to every later position.
marked = select(after_anchor, True, ==);
key = aggregate(marked, tokens, "-");
"""

_RIVAL = """\
# The same answer, with no head that looks one place back.

# Mark every token that comes after the 3.
so_far = select(indices, indices, <=);
anchors = selector_width(select(tokens, "3", ==) and so_far);
follows = anchors > 0 and not (tokens == "3");

# Number the marked tokens, and copy the first.
rank = selector_width(select(follows, True, ==) and so_far);
first = select(follows, True, ==) and select(rank, 1, ==);
key = aggregate(first, tokens, "-");
"""

_HISTOGRAM = """\
# How often does each token occur?
same = select(tokens, tokens, ==);
occurrences = selector_width(same);
"""

_REVERSE = """\
# Each position works out its mirror image, and reads from there.
mirror = length - 1 - indices;
flipped = aggregate(select(indices, mirror, ==), tokens, "-");
"""

_SORT = """\
# A token's place is the number of tokens that must come before it.
smaller = select(tokens, tokens, <);
tied = select(tokens, tokens, ==) and select(indices, indices, <);
place = selector_width(smaller) + selector_width(tied);

# Each position fetches the token whose place it is.
ordered = aggregate(select(place, indices, ==), tokens, "-");
"""

_BRACKETS = """\
# Is the input balanced up to here?

so_far = select(indices, indices, <=);

def tally(flag) {
    flagged = select(flag, True, ==);
    return selector_width(flagged and so_far);
}

# Count the brackets of each kind so far.
opened = tally(tokens == "(");
closed = tally(tokens == ")");

depth = opened - closed;

# One closing bracket too many spoils all that follows.
broken = tally(depth < 0) > 0;

balanced = depth == 0 and not broken;
"""

EXAMPLES = {
    "Shift and broadcast": Draft(
        text=_SHIFT_AND_BROADCAST, input="5 1 3 7 2 8", vocab="0..9", max_len=12, causal=True
    ),
    "Its rival": Draft(text=_RIVAL, input="5 1 3 7 2 8", vocab="0..9", max_len=12, causal=True),
    "Histogram": Draft(text=_HISTOGRAM, input="hello", vocab="a..z", max_len=12),
    "Reverse": Draft(text=_REVERSE, input="stressed", vocab="a..z", max_len=12),
    "Sort": Draft(text=_SORT, input="3 1 4 1 5 2", vocab="0..9", max_len=12),
    "Brackets": Draft(text=_BRACKETS, input="(()())", vocab="()", max_len=12, causal=True),
}
