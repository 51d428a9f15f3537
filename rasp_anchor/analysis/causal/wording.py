"""A verdict in words: why it was reached. Each sentence is made from the record."""

from rasp_anchor.analysis.causal.records import Effect, Evidence, Judgement, Thresholds, VariableEvidence
from rasp_anchor.analysis.shares import Finding, Share


def reason(run: Judgement, thresholds: Thresholds, tie: str, weak_position: tuple[int, Share] | None) -> str:
    """`tie` says how programs that all hold were told apart."""
    assert run.followed and run.test_accuracy is not None
    if run.verdict == "not-learned":
        if run.test_accuracy >= thresholds.accuracy and weak_position:
            return f"Its accuracy at position {weak_position[0]} is {weak_position[1]}, so no claim is made."
        return f"It is under {thresholds.accuracy:.0%} on held-out inputs, so no claim is made."

    holders = [evidence.hypothesis for evidence in run.evidence if evidence.holds]
    if run.hypothesis:
        sentences = [_follows(run.followed), *_shortfalls(run), tie]
    elif holders:
        sentences = [f"It passes every test of {' and of '.join(holders)}, and nothing tells them apart."]
    elif run.verdict == "inconclusive":
        evidence = next(evidence for evidence in run.evidence if evidence.finding == "undecided")
        sentences = [f"The evidence neither shows nor rules out {evidence.hypothesis}."]
        sentences += _obstacles(evidence, "undecided", thresholds)
    else:
        sentences = [*_obstacles(run.followed, "fails", thresholds), _nearest(run)]
    if run.mixed:
        strengths = " and ".join(f"{name} (strength {value:.2f})" for name, value in run.mixed.items())
        sentences.append(f"It is mixed: it holds variables of {strengths}.")
    return " ".join(filter(None, sentences))


def on_unusual_inputs(retried: Judgement) -> str:
    if retried.verdict == "not-learned":
        return f" On inputs that the sampler does not draw, its accuracy is {retried.accuracy}."
    return " Inputs that the sampler does not draw leave that open too."


def _follows(evidence: Evidence) -> str:
    steps = []
    for step in evidence.steps:
        if effect := step.effect:
            looks = "" if effect.sharp else ", not sharp"
            steps.append(f"{' + '.join(effect.group)} for {step.name} ({effect.worst.value:.2f}{looks})")
    return f"It follows {evidence.hypothesis}: {', then '.join(steps)}."


def _shortfalls(run: Judgement) -> list[str]:
    """What keeps a program that holds from being an exact match, and what its tests leave open."""
    assert run.followed and run.followed.completeness
    evidence, needs = run.followed, run.followed.completeness
    sentences = []
    if merged := [variable.name for variable in evidence.variables if variable.form == "merged"]:
        sentences.append(f"It holds {' and '.join(merged)} only merged with the step's other variables.")
    if needs.helpers:
        helpers = [f"{' + '.join(heads)} for {step}" for step, heads in needs.helpers.items()]
        sentences.append(f"It also needs {', and '.join(helpers)}.")
    others = ", ".join(needs.unexplained) or "heads outside the program"
    if needs.overruled:
        count = f"{needs.overruled.count:,} of {needs.overruled.total:,}"
        sentences.append(
            f"There is another cause: {count} answers are not the program's, because of {others}."
        )
    elif needs.unexplained:
        sentences.append(f"Some answers need {others}, which no step accounts for.")
    if missing := [variable.name for variable in evidence.variables if variable.finding == "fails"]:
        sentences.append(f"No one site holds {' or '.join(missing)}.")
    if evidence.routing_only:
        sentences.append("That shows what its heads fetch, and not how it combines those values.")
    return sentences


def _nearest(run: Judgement) -> str:
    if run.grade is None or run.grade.hypothesis == run.evidence[0].hypothesis:
        return ""
    [nearest] = [evidence for evidence in run.evidence if evidence.hypothesis == run.grade.hypothesis]
    return f"The nearest program is {nearest.hypothesis}, whose weakest test is {nearest.weakest}."


def _shared_by(effect: Effect) -> str:
    if not effect.failures or not effect.failures.traits:
        return ""
    return f"Of its patches, {effect.failures.traits[0]}."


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
                sentences.append(_shared_by(effect))
            elif not effect.fair:
                sentences.append(
                    f"Every patch of {step.name} needs a case that no input reaches, and on those the "
                    f"agreement is {effect.worst}."
                )
            elif effect.control.value >= thresholds.agreement:
                sentences.append(f"A random change passes the test of {step.name} too: {effect.control}.")
            else:
                sentences.append(f"The agreement on {step.name} is {effect.worst}, too near the threshold.")
    for variable in evidence.variables:
        if variable.made_by == "attention" and variable.finding == finding and variable.name not in told:
            sentences.append(_about(variable, thresholds))
    if (completeness := evidence.completeness) and completeness.finding == finding:
        sentences.append(
            f"With every other head at its mean, the share of its answers that stay is {completeness.kept}."
        )
        if completeness.unexplained:
            sentences.append(f"It needs {', '.join(completeness.unexplained)}, which no step accounts for.")
    return list(filter(None, sentences))


def _about(variable: VariableEvidence, thresholds: Thresholds) -> str:
    if variable.reading and variable.reading.against(thresholds.agreement) == variable.finding:
        return f"The agreement on reading {variable.name} from {variable.tried} is {variable.reading}."
    if variable.change:
        return f"The agreement on changing {variable.name} alone, at {variable.tried}, is {variable.change}."
    if variable.note.startswith("not tested"):
        return ""
    return f"{variable.name} has no causal test: {variable.note}."
