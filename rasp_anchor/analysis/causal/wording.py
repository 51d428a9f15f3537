"""A verdict in words: why it was reached, and what to try next. Each sentence is made from the record."""

from rasp_anchor.analysis.causal.records import Evidence, Judgement, Thresholds, VariableEvidence
from rasp_anchor.analysis.causal.shares import Finding, Share
from rasp_anchor.language.values import show


def reason(run: Judgement, thresholds: Thresholds, tie: str, weak_position: tuple[int, Share] | None) -> str:
    """`tie` says how programs that all hold were told apart."""
    assert run.followed and run.test_accuracy is not None
    if run.verdict == "not-learned":
        if run.test_accuracy >= thresholds.accuracy and weak_position:
            return f"Its accuracy at position {weak_position[0]} is {weak_position[1]}, so no claim is made."
        return f"It is under {thresholds.accuracy:.0%} on held-out inputs, so no claim is made."

    holders = [evidence.hypothesis for evidence in run.evidence if evidence.holds]
    if run.hypothesis:
        sentences = [_follows(run.followed), *_shortfalls(run.followed), tie]
    elif holders:
        sentences = [f"It passes every test of {' and of '.join(holders)}, and nothing tells them apart."]
    elif run.verdict == "inconclusive":
        evidence = next(evidence for evidence in run.evidence if evidence.finding == "undecided")
        sentences = [f"The evidence neither shows nor rules out {evidence.hypothesis}."]
        sentences += _obstacles(evidence, "undecided", thresholds)
    else:
        sentences = _obstacles(run.followed, "fails", thresholds)
    if run.mixed:
        strengths = " and ".join(f"{name} (strength {value:.2f})" for name, value in run.mixed.items())
        sentences.append(f"It is mixed: it holds variables of {strengths}.")
    return " ".join(filter(None, sentences))


def on_unusual_inputs(retried: Judgement) -> str:
    if retried.verdict == "not-learned":
        return f" On inputs that the sampler does not draw, its accuracy is {retried.accuracy}."
    return " Inputs that the sampler does not draw leave that open too."


def next_step(run: Judgement) -> str:
    assert run.followed
    if run.verdict == "match":
        return ""
    if run.verdict == "not-learned":
        return "Train for longer or with another recipe. A checkpoint from elsewhere may need --bos."
    if run.verdict in ("diffuse", "rival"):
        return "The patching map shows which heads carry the answer, and from where."
    if run.verdict == "unexplained":
        completeness = run.followed.completeness
        suspects = completeness.unexplained if completeness else []
        where = f"what {', '.join(suspects)} attend to" if suspects else "the patching map"
        return (
            "Decompile it to see what it does run: add --discover, or call ra.decompile. "
            f"Or look at {where}, and write what you see as a rival."
        )
    if run.deciding_inputs:
        example = " ".join(map(show, run.deciding_inputs[0]))
        return (
            f"The programs disagree on inputs such as {example}. Let the sampler draw those, and train again."
        )
    if any(evidence.holds for evidence in run.evidence):
        return "No input was found on which the programs disagree. Give pairs that part them, with --pairs."
    evidence = next(evidence for evidence in run.evidence if evidence.finding == "undecided")
    heads = [variable for variable in evidence.variables if variable.made_by == "attention"]
    if untested := [variable.name for variable in heads if variable.finding == "undecided" and variable.note]:
        return (
            f"What would decide is inputs on which {' or '.join(untested)} differs, and changes the answer. "
            "Let the sampler draw them, or give pairs of them with --pairs."
        )
    if not evidence.steps:
        return "Give a program that selects or aggregates, on inputs that vary."
    return "More patches would narrow the interval: raise --samples, or give pairs with --pairs."


def _follows(evidence: Evidence) -> str:
    steps = []
    for step in evidence.steps:
        if effect := step.effect:
            looks = "" if effect.sharp else ", not sharp"
            steps.append(f"{' + '.join(effect.group)} for {step.name} ({effect.worst.value:.2f}{looks})")
    return f"It follows {evidence.hypothesis}: {', then '.join(steps)}."


def _shortfalls(evidence: Evidence) -> list[str]:
    """What keeps a program that holds from being an exact match."""
    sentences = []
    helpers = evidence.completeness.helpers if evidence.completeness else {}
    if helpers:
        needs = [f"{' + '.join(heads)} for {step}" for step, heads in helpers.items()]
        sentences.append(f"It also needs {', and '.join(needs)}.")
    if missing := [variable.name for variable in evidence.variables if variable.finding == "fails"]:
        sentences.append(f"No one site holds {' or '.join(missing)}.")
    return sentences


def _obstacles(evidence: Evidence, finding: Finding, thresholds: Thresholds) -> list[str]:
    """A sentence for each test of the program that ended with this finding."""
    if not evidence.steps and not evidence.variables:
        return ["The program has no attention step that a patch can test."]
    sentences = []
    told = set()
    for step in evidence.steps:
        if (effect := step.effect) and effect.finding == finding:
            told |= {look.variable for look in step.likeness}
            if finding == "fails":
                sentences.append(f"No group of heads follows {step.name}: agreement {effect.worst}.")
            elif effect.control.value >= thresholds.agreement:
                sentences.append(f"A random change passes the test of {step.name} too: {effect.control}.")
            else:
                sentences.append(f"The agreement on {step.name} is {effect.worst}, too near the threshold.")
    for variable in evidence.variables:
        if variable.made_by == "attention" and variable.finding == finding and variable.name not in told:
            sentences.append(_about(variable, thresholds))
    if (completeness := evidence.completeness) and completeness.finding == finding:
        kept = (
            f"With every other head at its mean, the share of its answers that stay is {completeness.kept}."
        )
        needed = f" It needs {', '.join(completeness.unexplained)}, which no step accounts for."
        sentences.append(kept + needed * bool(completeness.unexplained))
    return list(filter(None, sentences))


def _about(variable: VariableEvidence, thresholds: Thresholds) -> str:
    if variable.reading and variable.reading.against(thresholds.agreement) == variable.finding:
        return f"The agreement on reading {variable.name} from {variable.tried} is {variable.reading}."
    if variable.change:
        return f"The agreement on changing {variable.name} alone, at {variable.tried}, is {variable.change}."
    if variable.note.startswith("not tested"):
        return ""
    return f"{variable.name} has no causal test: {variable.note}."
