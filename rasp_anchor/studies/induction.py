"""A real language model against a RASP program: GPT-2 on repeated random tokens, and two-step induction."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.analysis.causal.comparison import compare
from rasp_anchor.analysis.causal.records import Judgement
from rasp_anchor.analysis.shares import Share
from rasp_anchor.interop.pretrained import load_pretrained
from rasp_anchor.language.blocks import shift
from rasp_anchor.language.values import Value
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import record
from rasp_anchor.model.sites import Site
from rasp_anchor.report import patching_map
from rasp_anchor.report.exhibits import Exhibit
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.task import Task

_MODEL, _START = "openai-community/gpt2", "<|endoftext|>"
_TOKENS = 60  # drawn from the model's vocabulary, past its commonest pieces
_PIECES = range(1000, 20_000)
_FIRST, _REPEATED = 12, 8  # tokens in the first copy, and how many of them come again
_UNSCORED = 4  # of those. A language model needs a few to see that the text repeats
_SAMPLES = 100
_CONTEXTS = range(1, 6)  # tokens before a position. Two spans of the longest fill the first copy


def repeated_tokens(vocab: Sequence[Value]) -> Task:
    """Different tokens, and then the first of them again. The label is the token that came next before."""
    previous = shift(rasp.tokens).named("previous")
    after_this_token = rasp.Select(previous, rasp.tokens, lambda key, query: key == query)

    def sampler(rng: np.random.Generator, count: int) -> Any:
        first = rng.permuted(np.tile(np.array(vocab, object), (count, 1)), axis=1)[:, :_FIRST]
        return np.hstack([first, first[:, :_REPEATED]])

    return Task(
        name="induction",
        expr=rasp.Aggregate(after_this_token, rasp.tokens).named("next"),
        vocab=vocab,
        max_len=_FIRST + _REPEATED,
        causal=True,
        sampler=sampler,
        scored=rasp.indices >= _FIRST + _UNSCORED,
    )


def redirected(model: Model, vocab: Sequence[Value], heads: Sequence[Site], context: int) -> Share:
    """How often the answer moves to a decoy, when `heads` tell the decoy that it has the answer's context.

    The source exchanges the `context` tokens before the two. Only those two positions are patched.
    """
    rng = np.random.default_rng(0)
    first = rng.permuted(np.tile(np.array(vocab, object), (_SAMPLES, 1)), axis=1)[:, :_FIRST]
    decoy, answer = _FIRST // 2 - 1, _FIRST - 1
    bases = np.hstack([first, first[:, answer - _REPEATED : answer]])
    before_decoy, before_answer = slice(decoy - context, decoy), slice(answer - context, answer)
    sources = bases.copy()
    sources[:, before_decoy] = bases[:, before_answer]
    sources[:, before_answer] = bases[:, before_decoy]

    source = record(model, sources.tolist())
    patches = [Intervention(head, to=source, at=[decoy, answer]) for head in heads]
    logits = record(model, bases.tolist()).intervene(*patches).logits_at(-1)
    answers = np.array(model.readout.values, object)[logits.argmax(axis=1)]
    return Share.of(np.asarray(answers == first[:, decoy]))


def context_summary(shares: Sequence[Share]) -> str:
    """`shares` are for one token of context, for two, and so on."""
    shortest, longest = shares[0], shares[-1]
    carried = "more than" if longest.low > shortest.high else "no more than"
    return (
        f"The early heads are shown to carry {carried} the previous token. A decoy that is given one token "
        f"of the answer's context wins in {shortest} of the inputs. "
        f"Given {len(shares)}, it wins in {longest}."
    )


def summary(name: str, judged: Judgement) -> list[str]:
    sentences = [
        f"The accuracy of {name} is {judged.accuracy}. The verdict is {judged.label}.",
        judged.reason,
    ]
    if judged.kept:
        sentences.append(f"With all other heads at their mean, the share of answers kept is {judged.kept}.")
    return sentences


def run(lab: Lab) -> Findings:
    if lab.small:
        name, task = "the compiled program", repeated_tokens(range(_TOKENS))
        model = task.compile()
    else:
        name, model = "GPT-2", load_pretrained(_MODEL, bos=_START)
        chosen = np.random.default_rng(0).choice(_PIECES, _TOKENS, replace=False)
        task = repeated_tokens([model.vocab[place] for place in chosen])
    [judged] = compare(task, {name: model}, samples=_SAMPLES).runs
    [evidence] = judged.evidence

    looks = {look.variable: look for step in evidence.steps for look in step.likeness}
    rows = []
    for variable in evidence.variables:
        closest = f"{looks[variable.name].closest} ({looks[variable.name].similarity:.2f})"
        shares = (variable.change, variable.control, variable.reading)
        rows.append([variable.name, closest, variable.tried, *(share and str(share) for share in shares)])
    tests = {f"changing {v.name}": v.change for v in evidence.variables}
    tests |= {f"reading {v.name}": v.reading for v in evidence.variables}
    if judged.kept:
        tests["answers kept"] = judged.kept
    measured = {title: [share.value] for title, share in tests.items() if share}
    columns = ["variable", "most alike", "heads", "change", "control", "reading"]
    sections: list[Exhibit] = [
        Table("The program's variables", columns, rows),
        Plot("The tests", "test", "agreement", [Series(name, list(measured), list(measured.values()))]),
    ]

    by_name = {str(head): head for head in model.network.heads}
    shift_head, induction_head = (by_name[str(looks[variable].closest)] for variable in ("previous", "next"))
    early = [head for head in model.network.heads if head.layer < induction_head.layer]
    by_context = {
        title: [redirected(model, list(task.vocab), heads, context) for context in _CONTEXTS]
        for title, heads in {"all early heads": early, f"{shift_head} alone": [shift_head]}.items()
    }
    rows = [[title, *map(str, shares)] for title, shares in by_context.items()]
    title = "Answers redirected, by the tokens of context that are exchanged"
    sections.append(Table(title, ["patched", *map(str, _CONTEXTS)], rows))
    if judged.patching_map:
        sections.append(patching_map.figure(judged.patching_map))
    sentences = [*summary(name, judged), context_summary(by_context["all early heads"])]
    return Findings(sentences, sections, {"run": asdict(judged)})


STUDY = Study(
    title="Induction in GPT-2, judged against a RASP program",
    source="Olsson et al. 2022, arXiv:2209.11895",
    run=run,
    seeds=1,
)
