"""Proving from the weights that a model agrees with its program on every input."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from rasp_anchor.checking.induction import Induction
from rasp_anchor.checking.lowering.program import validate
from rasp_anchor.checking.terms import Unproved, require, step
from rasp_anchor.compiler.front.builder import Setting
from rasp_anchor.compiler.front.digits import DIGIT
from rasp_anchor.compiler.front.lower import lower_with_certificate
from rasp_anchor.compiler.graph import Graph
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.limits import Limits, checked_limits
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.tables import deep_calls
from rasp_anchor.model.architecture import is_plain
from rasp_anchor.model.circuit import Circuit
from rasp_anchor.model.model import Model

_APPROXIMATE = "is approximate. `verify` checks it against its error bound, by running inputs"
_NOISES = [float(f"{digit}e{power}") for power in range(-8, 0) for digit in (1, 2, 5)]


@dataclass(frozen=True)
class Proof:
    """The result of `prove`. It is true if it holds, and prints as a sentence.

    Attributes:
        holds: whether `run` is shown to raise on inputs that break an assumption, and be right on the rest.
        assumptions: if it holds, what an input must satisfy, in words.
        failure: if not, the first step that could not be shown.

    Examples:
        >>> previous = ra.shift(rasp.tokens)
        >>> model = ra.compile(previous, vocab="abc", max_len=4)
        >>> ra.prove(model, previous).noise > 0
        True
        >>> blind = {"blocks.0.attn.W_Q": 0 * model.weights["blocks.0.attn.W_Q"]}
        >>> bool(ra.prove(model.with_weights(model.weights | blind), previous))
        False
    """

    holds: bool
    assumptions: tuple[str, ...] = ()
    failure: str | None = None
    _find_noise: Callable[[], float] = field(default=float, repr=False, compare=False)

    @cached_property
    def noise(self) -> float:
        """How much noise the model is proved to tolerate, or 0 if the proof does not reach even 1e-8.

        Anything up to this size may be added to each entry of the residual stream, after the embeddings and
        after every sublayer. That is a worst case, and random noise can be far larger. Finding it takes five
        more passes over the weights, the first time that it is asked for.
        """
        return self._find_noise()

    def __bool__(self) -> bool:
        return self.holds

    def __str__(self) -> str:
        if not self.holds:
            return f"Not proved: {self.failure}."
        claim = "Proved from the weights: the model agrees with the program on every input"
        lines = [f"{claim}."]
        if self.assumptions:
            conditions = [f"- {assumption}" for assumption in self.assumptions]
            lines = [f"{claim} where", *conditions, "and it refuses all others."]
        return "\n".join([*lines, self.tolerance()])

    def tolerance(self) -> str:
        """`noise` as a sentence."""
        if not self.noise:
            return "It is not proved to tolerate any noise in the residual stream."
        return f"It is proved to tolerate noise of {self.noise:g} in each entry of the residual stream."


def prove(model: Model, expr: Expr, *, limits: Limits | None = None) -> Proof:
    """Show from the weights that a model computes `expr` on every input up to `max_len`, without running any.

    Args:
        model: a model from `compile` with the native back end. Its weights may have been edited since.
        expr: the program, as the tracr S-op that was compiled.
        limits: the `Limits` that the model was compiled with, if it needed any.

    Returns:
        A `Proof`, with `holds`, `assumptions`, `failure` and `noise`.

    Examples:
        >>> program = ra.load_program("identity")
        >>> proof = ra.prove(program.compile(), program.expr)
        >>> proof.holds, proof.assumptions
        (True, ('key selects at most one position, or equal numbers',))

    Note:
        A failure is not a counterexample: `ra.verify` looks for one. Trained, rotated and approximate models
        are never proved. The proof is for float32, and takes the program's functions to be pure.
    """
    if not isinstance(model, Model):
        raise RaspAnchorError(
            f"prove needs a model, not a {type(model).__name__}. Call ra.prove(model, expr)."
        )
    limits = checked_limits(limits)
    try:
        circuit = _plain_circuit(model)
        graph = _lowered(model, circuit, expr, limits)
        with np.errstate(all="ignore"), deep_calls():  # whatever is not finite fails a step
            # A model with edited weights still refuses inputs by the weights that it was compiled with.
            guardian = model.guardian
            induction = Induction(model, circuit, graph)
            induction.follow(None if guardian else circuit.guards)
            with step("the output"):
                induction.check_output()
            if guardian:
                with step("the weights that guard the assumptions"):
                    guarded = _plain_circuit(guardian)
                    Induction(guardian, guarded, graph).follow(guarded.guards)
    except Unproved as error:
        return Proof(holds=False, failure=str(error))
    except MemoryError:
        return Proof(holds=False, failure="the proof needs more memory than there is")
    assumptions = tuple(dict.fromkeys(check.assumption for check in graph.checks))
    return Proof(True, assumptions, _find_noise=partial(_tolerated_noise, model, circuit, graph))


def _tolerated_noise(model: Model, circuit: Circuit, graph: Graph) -> float:
    """The largest of `_NOISES` with which the outputs are still proved, found by bisection."""

    def fails(noise: float) -> bool:
        induction = Induction(model, circuit, graph, noise)
        try:
            with np.errstate(all="ignore"), deep_calls():
                induction.follow(guards=None)
                induction.check_output()
        except (Unproved, MemoryError):
            return True
        return False

    first_failure = bisect_left(_NOISES, True, key=fails)
    return _NOISES[first_failure - 1] if first_failure else 0.0


def _plain_circuit(model: Model) -> Circuit:
    """The labels of a model whose forward pass is the one that the proof describes."""
    circuit = model.circuit
    architecture = model.architecture
    weights = model.weights
    if circuit is None or circuit.layout not in ("readable", "compact"):
        raise Unproved("the model was not compiled by the native back end. Check it with `verify`")
    require(circuit.error_bound is None, f"the model {_APPROXIMATE}")
    require(architecture.bos and is_plain(weights, architecture), "the model is not a plain ReLU transformer")
    is_read_as_compiled = model.readout.kind != "set" and model.readout.candidates is None
    require(is_read_as_compiled, "the model answers with a set, or among candidates. Prove the compiled one")
    for name, array in weights.items():
        require(array.dtype == np.float32 and np.isfinite(array).all(), f"{name} is not all finite float32")
    return circuit


def _lowered(model: Model, circuit: Circuit, expr: Expr, limits: Limits) -> Graph:
    """The program's graph, as the compiler's front end makes it for this model, once it has been checked."""
    setting = Setting(
        vocab=model.vocab,
        max_len=model.max_len,
        causal=model.causal,
        position_ids=model.architecture.position_ids,
        readable=circuit.layout == "readable",
        digits=any(DIGIT in variable.name for variable in circuit.variables),
        limits=limits,
    )
    try:
        graph, certificate = lower_with_certificate(expr, setting)
    except RaspAnchorError as error:
        raise Unproved(f"the program: {str(error).removesuffix('.')}") from None
    require(graph.error_bound is None, f"the program {_APPROXIMATE}")
    require(
        not graph.compares_scores,
        "the program compares scores whose values are not listed. Check it with `verify`",
    )
    work = int(np.clip(limits.cells, Limits().cells, 2**40))
    with np.errstate(all="ignore"), deep_calls(), step("the lowering"):
        validate(expr, graph, certificate, model.vocab, model.architecture, work)
    return graph
