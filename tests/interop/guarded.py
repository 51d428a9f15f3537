"""Programs with each kind of guard, and what an export of any program must answer."""

import warnings

from random_programs import draw_program, reference, same
from tracr.rasp import rasp

import rasp_anchor as ra

REFUSED = "<refused>"

_tokens = rasp.tokens
_after_three = rasp.Select(ra.shift(_tokens == 3, default=False), rasp.Full(True), rasp.Comparison.EQ)
_same_token = rasp.Select(_tokens, _tokens, rasp.Comparison.EQ)
_count = rasp.SelectorWidth(_same_token)
_mean = rasp.numerical(
    rasp.Aggregate(rasp.Select(_tokens, _tokens, rasp.Comparison.TRUE), _tokens, default=0)
)

# For tokens 0 to 3: the kind of guard, and the program.
GUARDED = {
    "a map that raises": ("value", rasp.Map(lambda n: 6 // (n - 2), _count)),
    "a promised range": ("value", ra.approx.reciprocal(_mean, least=0.76, tolerance=1e-3)),
    "a predicate that raises": (
        "pair",
        rasp.SelectorWidth(rasp.Select(_tokens, _tokens, lambda key, query: 1 / (key - query - 2) > 0)),
    ),
    "a copy of text": ("width", rasp.Aggregate(_after_three, rasp.Map(str, _tokens))),
    "a copy of numbers": ("width", rasp.Aggregate(_after_three, _tokens)),
    "a promised count": ("width", rasp.SelectorWidth(ra.at_most(2, _same_token))),
    "a promised mean": ("width", rasp.numerical(rasp.Aggregate(ra.at_most(2, _same_token), rasp.indices))),
}


def drawn_model(seed, layout):
    """A random program's model and the program. None if it is refused or large, or has huge numbers."""
    expr, vocab, max_len, causal = draw_program(seed)
    if any(isinstance(token, int | float) and token >= 10**6 for token in vocab):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            model = ra.compile(expr, vocab, max_len, causal=causal, layout=layout)
    except ra.RaspAnchorError:
        return None
    return (model, expr) if model.parameters < 100_000 else None


def readout_of(model, truth):
    """How to decode an export's logits, in the order of its ground truth."""
    return type(model.readout)((*model.readout.values, *[REFUSED] * bool(truth["refusal"])))


def assert_right_or_refused(model, expr, inputs, truth, logits_of):
    """A position is refused just if `run` refuses what it can see. Gives the share of inputs refused."""
    columns = [truth["number_logit"]] * model.readout.numerical + [row["logit"] for row in truth["outputs"]]
    readout = readout_of(model, truth)
    tolerance = (model.error_bound or 1e-4) if model.readout.numerical else 1e-9
    refused_inputs = 0
    for length in {len(tokens) for tokens in inputs}:
        batch = [tokens for tokens in inputs if len(tokens) == length]
        answers = readout.decode(logits_of(model.encode_batch(batch))[:, 1:, columns])
        visible = [place + 1 if model.causal else length for place in range(length)]
        refusals = {seen: model.attempt([tokens[:seen] for tokens in batch])[1] for seen in set(visible)}
        refused_inputs += len(refusals[length])
        for row, tokens in enumerate(batch):
            accepted = [seen for seen in visible if row not in refusals[seen]]
            expected = reference(expr, tokens[: max(accepted)], model.causal) if accepted else []
            expected += [REFUSED] * (length - len(accepted))
            pairs = zip(answers[row], expected, strict=True)
            assert all(same(*pair, tolerance) for pair in pairs), (
                f"{tokens}: {answers[row]} is not {expected}"
            )
    return refused_inputs / len(inputs)
