"""What to do after a verdict. A step fits what has been done, and ends in something that can be typed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rasp_anchor.analysis.causal.records import Judgement
from rasp_anchor.language.values import show
from rasp_anchor.training.trend import remedy


def _with_recipe(changes: Mapping[str, Any]) -> str:
    keywords = ", ".join(f"{setting}={value}" for setting, value in changes.items())
    return f"ra.compare(task, recipes=dataclasses.replace(recipe, {keywords}))"


@dataclass(frozen=True, kw_only=True)
class Commands:
    """How each further step on one model is typed. The defaults are for Python."""

    counterexamples: str = "ra.counterexamples(model, task)"
    circuit: str = "ra.find_circuit(model, task)"
    decompile: str | None = "ra.decompile(model, task)"  # None once that has been done
    with_rival: str = 'ra.compare(dataclasses.replace(task, rivals={"mine": expr}), model)'
    with_pairs: str = "ra.compare(task, model, pairs=[(base, source)])"
    with_samples: str = "ra.compare(task, model, samples={samples})"
    with_recipe: Callable[[Mapping[str, Any]], str] = _with_recipe  # given the settings to change


def next_step(
    run: Judgement, samples: int, commands: Commands, recipe: Mapping[str, Any] | None = None
) -> str:
    """`samples` is the comparison's. `recipe` has the settings of a model that was trained for it."""
    if run.followed is None or run.verdict == "match":
        return ""
    if run.verdict == "not-learned":
        if recipe and run.trend:
            advice, changes = remedy(run.trend, recipe)
            return f"{advice}: {commands.with_recipe(changes)}"
        return (
            "A checkpoint from elsewhere may need its start token named (--bos). "
            f"See what its errors share: {commands.counterexamples}"
        )
    if "another cause" in run.differences:
        return f"See on which inputs the further heads take over: {commands.counterexamples}"
    if run.verdict in ("diffuse", "rival"):
        return f"See which edges it needs: {commands.circuit}"
    if run.verdict == "unexplained":
        return _for_unexplained(run, commands)
    return _for_inconclusive(run, run.samples or samples, commands)


def _for_unexplained(run: Judgement, commands: Commands) -> str:
    assert run.followed
    needs = run.followed.completeness
    suspects = ", ".join(needs.unexplained) if needs else ""
    if commands.decompile:
        look = f"Look at what {suspects} attend to, or decompile" if suspects else "Decompile"
        return f"{look} it to see what it does run: {commands.decompile}"
    return f"Correct the program that decompiling found, and test it as a rival: {commands.with_rival}"


def _for_inconclusive(run: Judgement, samples: int, commands: Commands) -> str:
    if run.deciding_inputs:
        example = " ".join(map(show, run.deciding_inputs[0]))
        return (
            f"The programs disagree on inputs such as {example}. Let the sampler draw those and train again, "
            f"or give pairs of them: {commands.with_pairs}"
        )
    if any(evidence.holds for evidence in run.evidence):
        return f"No input was found that parts the programs. Give pairs that do: {commands.with_pairs}"
    evidence = next(evidence for evidence in run.evidence if evidence.finding == "undecided")
    heads = [variable for variable in evidence.variables if variable.made_by == "attention"]
    if untested := [variable.name for variable in heads if variable.finding == "undecided" and variable.note]:
        return (
            f"What would decide is inputs on which {' or '.join(untested)} differs, and changes the answer. "
            f"Let the sampler draw them, or give pairs of them: {commands.with_pairs}"
        )
    if not evidence.steps:
        return f"The program selects nothing on these inputs. See what the model needs: {commands.circuit}"
    more = commands.with_samples.replace("{samples}", str(min(4 * samples, 20_000)))
    return f"More patches would narrow the interval: {more}"
