"""From the programs that were tried to the record of the best."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rasp_anchor.analysis.causal.description import as_record
from rasp_anchor.analysis.decompile.program_file import built, program_file
from rasp_anchor.analysis.decompile.prune import PrunedModel
from rasp_anchor.analysis.decompile.records import Decompilation, HeadLine, OtherProgram, Remainder
from rasp_anchor.analysis.decompile.refining import Attempt, Refinement
from rasp_anchor.analysis.decompile.source import ANSWER, Listing
from rasp_anchor.analysis.decompile.trial import THRESHOLDS, WHOLE_INPUTS, Outcome, Trial
from rasp_anchor.analysis.inputs import Inputs
from rasp_anchor.model.sites import Site

_NOTHING_FOUND = f"{ANSWER} = rasp.tokens"
_SHOWN_LENGTH = 14  # of the input that attention is drawn on


def summarised(refinement: Refinement, inputs: Inputs, trial: Trial, *, out_of_time: bool) -> Decompilation:
    best = max(refinement.attempts, key=_merit, default=None)
    if best is None and refinement.latest and refinement.latest.found:
        best = refinement.printed(refinement.latest, refinement.latest.found[0])
    pruned = best.search.variables.model if best else refinement.pruned
    statements = best.listing.text({}) if best else _NOTHING_FOUND
    outcome = best.outcome if best else None
    if outcome is None:
        expr = built(program_file("", statements, inputs))
        outcome = Outcome((trial.glimpse if out_of_time else trial.held_out).agreement(expr))
    agreement, evidence = outcome.agreement, outcome.evidence

    status = "It passes" if outcome.passes else "It does NOT explain the model, as it did not pass"
    tested_on = "all the inputs" if inputs.is_whole else "inputs that the search never saw"
    summary = (
        f"Decompiled by rasp_anchor. It gives {agreement.answers.value:.1%} of the model's answers on "
        f"{tested_on}. {status} the tests of `compare`."
    )
    lines = _lines(best, outcome) if best else []
    listing = best.listing.text(_comments(best.listing, lines, outcome)) if best else statements
    source = program_file(summary, listing, inputs)
    all_inputs = inputs.search.inputs() + ([] if inputs.is_whole else inputs.test.inputs())
    return Decompilation(
        explained=outcome.passes,
        agreement=agreement.answers.count / agreement.answers.total,
        answers=agreement.answers,
        whole_inputs=agreement.whole_inputs,
        grade=outcome.judgement.grade if outcome.judgement else None,
        counterexamples=agreement.counterexamples,
        reason=_reason(outcome, pruned, bool(lines)),
        source=source,
        listing=listing,
        statements=statements,
        variables=evidence.variables if evidence else [],
        completeness=evidence.completeness if evidence else None,
        others=[
            _other(each, each.outcome) for each in refinement.attempts if each.outcome and each is not best
        ],
        remainder=None if outcome.passes else _remainder(pruned, trial, outcome, lines),
        needed_heads=list(map(str, pruned.heads if pruned else trial.model.network.heads)),
        circuit=pruned.circuit if pruned else None,
        lines=lines,
        example=pruned.examples[_shown_row(pruned) :][:1].inputs()[0] if pruned else [],
        searched=len(inputs.search),
        tested=len(inputs.test),
        is_whole=inputs.is_whole,
        out_of_time=out_of_time,
        seconds=0.0,
        seed=0,
        program=replace(inputs.frame, expr=built(source), name="decompiled"),
        inputs=all_inputs,
    )


def _merit(attempt: Attempt) -> tuple[bool, bool, float]:
    """Of equals, the first wins, which is the shortest."""
    outcome = attempt.outcome
    if outcome and outcome.agreement.suffices:
        return outcome.passes, outcome.is_undecided, 2
    return False, False, round(attempt.confirmed, 2)


def _reason(outcome: Outcome, pruned: PrunedModel | None, has_heads: bool) -> str:
    agreement = outcome.agreement
    if outcome.judgement:
        return outcome.judgement.reason
    if outcome.is_settled and has_heads:
        return (
            "On these inputs the token and the position settle every variable, so no patch can test one. "
            "The program has a head because the model's circuit gets what it needs from one."
        )
    if outcome.is_settled:
        return "The token and the position settle its answers, so they need no attention."
    if outcome.refusal:
        return f"The program could not be tested. {outcome.refusal}"
    if pruned and pruned.is_guessing:
        return "Its answers are near ties, as in an untrained model, so no claim is made."
    if agreement.suffices or pruned is None:
        return "The time ran out before a program could be tested."
    if agreement.answers.value < THRESHOLDS.accuracy:
        return f"It is not tested further, as it gives under {THRESHOLDS.accuracy:.0%} of the answers."
    if agreement.whole_inputs.low < WHOLE_INPUTS:
        return f"It is not tested further, as it is not shown to give {WHOLE_INPUTS:.0%} of whole inputs."
    return f"It is not tested further. {agreement.missed}"


def _other(attempt: Attempt, outcome: Outcome) -> OtherProgram:
    return OtherProgram(
        statements=attempt.listing.text({}),
        agreement=outcome.agreement.answers.value,
        ruled_out=not (outcome.passes or outcome.is_undecided or outcome.refusal),
        reason=_reason(outcome, attempt.search.variables.model, bool(attempt.listing.heads)),
    )


def _remainder(
    pruned: PrunedModel | None, trial: Trial, outcome: Outcome, lines: Sequence[HeadLine]
) -> Remainder:
    if pruned is None:
        return Remainder(heads=list(map(str, trial.model.network.heads)), share=1.0)
    carrying = {head for line in lines if line.confirmed for head in line.patterns}
    if outcome.evidence and outcome.evidence.completeness:
        carrying -= set(outcome.evidence.completeness.unexplained)
    heads = [head for head in pruned.heads if str(head) not in carrying]
    return Remainder(heads=list(map(str, heads)), share=round(1 - pruned.kept_without(heads).value, 4))


def _lines(attempt: Attempt, outcome: Outcome) -> list[HeadLine]:
    variables = attempt.search.variables
    pruned = variables.model
    row = _shown_row(pruned)
    by_name = {str(head): head for head in pruned.model.network.heads}
    judged = {variable.name: variable for variable in outcome.evidence.variables} if outcome.evidence else {}
    lines = []
    for name, column in attempt.listing.heads.items():
        assert column.head
        site = (judged[name].site if name in judged else None) or _merged(outcome).get(name)
        heads: Sequence[Site] = variables.heads.get(column) or variables.heads.get(column.head.selection, [])
        if site:
            heads = [by_name[head] for head in site.split(" + ") if head in by_name]
        length = pruned.examples.lengths[row]
        patterns = {str(head): as_record(pruned.pattern(head)[row], length) for head in heads}
        statement = attempt.listing.statement_of(name)
        lines.append(HeadLine(variable=name, statement=statement, confirmed=bool(site), patterns=patterns))
    return lines


def _merged(outcome: Outcome) -> dict[str, str]:
    """The heads of each variable that a passing program's model holds only with the others of its step."""
    if not outcome.passes or not outcome.evidence:
        return {}
    found_alone = {variable.name for variable in outcome.evidence.variables if variable.found}
    return {
        name: " + ".join(step.effect.group)
        for step in outcome.evidence.steps
        for name in step.name.split(" + ")
        if step.effect and name not in found_alone
    }


def _shown_row(pruned: PrunedModel) -> int:
    return int(np.abs(pruned.examples.lengths - _SHOWN_LENGTH).argmin())


def _comments(listing: Listing, lines: Sequence[HeadLine], outcome: Outcome) -> dict[str, str]:
    """For each of the program's heads, which of the model's carry it."""
    evidence = outcome.evidence
    helpers = evidence.completeness.helpers if evidence and evidence.completeness else {}
    comments = {}
    for line in lines:
        name, heads = line.variable, " + ".join(line.patterns)
        helping = [head for step, own in helpers.items() if name in step.split(" + ") for head in own]
        if listing.heads[name].optional:
            comments[name] = (
                "RASP needs a head for this. The model need not have one, and the underscore says so."
            )
        elif name in _merged(outcome):
            comments[name] = f"Carried by {heads}, merged with the other variables of its step"
        elif line.confirmed and helping:
            comments[name] = f"Carried by {heads}, with help from {' + '.join(helping)}"
        elif line.confirmed:
            comments[name] = f"Carried by {heads}"
        elif heads:
            comments[name] = f"Suggested by {heads}, but not confirmed"
        else:
            comments[name] = "No head was shown to carry this"
    return comments
