"""The inputs that a scan runs on: text, anchor prompts written as text, or a model's own tokens."""

from collections.abc import Sequence

import numpy as np

from rasp_anchor.analysis.scan.heads import Sample
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop.tokenizer import text_inputs, tokenizer_of
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Value, show
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompt_data import sample_inputs
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task

# Model-written, and varied in subject so that no one phrase decides a score.
SENTENCES = (
    "The old ferry left the harbour at dawn, and by noon the island had come into view through the rain.",
    "When Maria opened the letter from her brother, she found a train ticket and a photo of their house.",
    "A prime number has exactly two divisors, so every even number greater than two must be composite.",
    "Prices rose by three percent last year, although the central bank had expected them to stay flat.",
    "Heat the oil in a wide pan, add the onions, and stir them gently until they turn soft and golden.",
    "The committee met on Tuesday to discuss the new bridge, but nobody agreed on who would pay for it.",
    "If the cache is empty, the server reads the file from disk and keeps a copy for the next request.",
    "Wolves returned to the valley ten years ago, and the deer have avoided the river banks ever since.",
)
_LONGEST_TEXT = 1024  # tokens; patterns grow with the square of this
_DRAWN_INPUTS, _LONGEST_DRAWN = 64, 64
_ANCHOR, _KEYS, _ROW = 3, (20, 100), 6
_ANCHOR_PROMPTS, _ANCHOR_SHOTS = 8, 4


def text_samples(model: Model, texts: Sequence[str]) -> list[Sample]:
    tokenizer = tokenizer_of(model)
    inputs = [_after_bos(model, tokens) for tokens in text_inputs(model, texts)]
    limit = min(model.max_len, _LONGEST_TEXT)
    samples = []
    for number, tokens in enumerate(inputs, 1):
        if len(tokens) > limit:
            raise RaspAnchorError(
                f"Text {number} has {len(tokens)} tokens, and a scan of this model takes at most {limit}. "
                "Split it into shorter lines."
            )
        places = map(model.vocabulary.index, tokens)
        pieces = [tokenizer.decode([place], skip_special_tokens=False) for place in places]
        ids = model.encode_batch([tokens])[0].tolist() if tokens else []
        samples.append(Sample(ids, ["BOS"] * model.architecture.bos + pieces))
    return samples


def anchor_samples(model: Model, rng: np.random.Generator) -> list[Sample]:
    """Rows such as `43 61 3 20 89 44 = 20`, and then one that stops at `=`. Its key follows the anchor."""
    samples = []
    for _ in range(_ANCHOR_PROMPTS):
        text = ""
        for row in rng.integers(*_KEYS, size=(_ANCHOR_SHOTS + 1, _ROW)).tolist():
            place = int(rng.integers(_ROW - 3))  # or heads that look just behind would seem to find the key
            row[place] = _ANCHOR
            up_to_key = text + " ".join(map(str, row[: place + 2]))
            prompt = text + " ".join(map(str, row)) + " ="
            text = f"{prompt} {row[place + 1]}\n"
        encoded = tokenizer_of(model).encode(prompt, add_special_tokens=False)
        if len(encoded.ids) < model.max_len and max(encoded.ids) < len(model.vocabulary):
            [sample] = text_samples(model, [prompt])
            key = encoded.char_to_token(len(up_to_key) - 2)  # the first of its two digits
            start_tokens = len(sample.ids) - len(encoded.ids) if model.causal else model.architecture.bos
            samples.append(Sample(sample.ids, sample.labels, key=start_tokens + key))
    return samples


def token_samples(model: Model, inputs: Sequence[Sequence[Value]], program: Program | None) -> list[Sample]:
    """`program` assigns the position IDs, if the model needs them."""
    assign = program and program.assign_positions
    return [_sample(model, tokens, assign(tokens) if assign else None) for tokens in inputs]


def drawn_samples(
    model: Model, program: Program | None, rng: np.random.Generator
) -> tuple[str, list[Sample]]:
    """A title, and the program's example followed by the task's inputs, or by random ones if it has none."""
    fits = program and 0 < len(program.example) <= model.max_len
    example = token_samples(model, [program.example], program) if program and fits else []
    if isinstance(program, PromptTask):
        drawn = zip(*sample_inputs(program, rng, _DRAWN_INPUTS), strict=True)
        longest = min(model.max_len, _LONGEST_TEXT)
        samples = [_sample(model, tokens, positions) for tokens, positions in drawn if len(tokens) <= longest]
        return f"inputs of {program.name}", example + samples
    if isinstance(program, Task):
        title, inputs = (
            f"inputs of {program.name}",
            [list(row) for row in program.sampler(rng, _DRAWN_INPUTS)],
        )
    else:
        rows = rng.integers(len(model.vocab), size=(_DRAWN_INPUTS, min(model.max_len, _LONGEST_DRAWN)))
        title, inputs = "random tokens", [[model.vocab[index] for index in row] for row in rows.tolist()]
    return title, example + token_samples(model, inputs, program)


def _sample(model: Model, tokens: Sequence[Value], positions: PositionIds | None) -> Sample:
    tokens = _after_bos(model, tokens)
    ids = model.encode_batch([tokens])[0].tolist()
    labels = ["BOS"] * model.architecture.bos + list(map(show, tokens))
    if not model.architecture.position_ids:
        return Sample(ids, labels)
    if positions is None:
        raise RaspAnchorError("This model's task assigns position IDs. Name the task with --task.")
    return Sample(ids, labels, model.encode_positions([positions], len(tokens)))


def _after_bos(model: Model, tokens: Sequence[Value]) -> Sequence[Value]:
    """The input without the start token, if it holds one that the model adds too."""
    suited = model.for_inputs([tokens])
    holds_bos = model.architecture.bos and not suited.architecture.bos
    return tokens[1:] if holds_bos else tokens
