"""How a model carries a running state through its layers, and which compiled algorithm does it that way."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rasp_anchor.analysis.state_tracking.prefixes import prefix_patching, residual_sites
from rasp_anchor.analysis.state_tracking.probes import parity_head_scores, probe_accuracy
from rasp_anchor.analysis.state_tracking.states import Parity, States
from rasp_anchor.display import Drawable, Exhibited
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.program import Program

ACCURACY_GATE = 0.98
RADIUS = 0.25  # how far a model may lie from a reference, in traits that run from 0 to 1
_LEAST_GAP = 0.1  # between references, for the nearer of two to mean anything
_SHORTEST = 4
_PAIRS = 64  # of each kind, for patching
_INPUTS = 1000
_INPUTS_A_STATE = 20  # the probes get more inputs where there are many states


@dataclass(frozen=True)
class Classification:
    """What `Signature.classify` returns.

    Attributes:
        algorithm: A reference's name, "unexplained" or "not-learned".
        distances: The distance to each reference, nearest first.
    """

    algorithm: str
    distances: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class Signature(Drawable, Exhibited):
    """The result of `signature`. In Jupyter it draws its four grids.

    Each grid is [layers + 1, length] and runs from 0 to 1. Its row 0 is the embedding.

    Attributes:
        accuracy: The model's accuracy at its worst position.
        same_parity: How much of the answer returns when the first token is changed, and a prefix of the clean
            residual stream is restored. In this grid the change keeps the answer's parity.
        opposite_parity: The same, for changes that flip the parity.
        state_probe: How well a linear probe reads the state. 0 is the accuracy of a guess.
        parity_probe: The same for its parity.
        parity_heads: By layer and head, how much its attention tells odd tokens from even ones.

    Examples:
        >>> from rasp_anchor.programs.permutations import is_odd
        >>> def measure(name, layout):
        ...     task = ra.load_program(f"s3-{name}", max_len=8)
        ...     return ra.signature(task.compile(layout=layout), task, parity=is_odd, length=8)
        >>> references = {name: measure(name, "readable") for name in ("sequential", "associative")}
        >>> measure("associative", "compact").classify(references).algorithm
        'associative'
    """

    accuracy: float
    same_parity: Floats
    opposite_parity: Floats
    state_probe: Floats
    parity_probe: Floats
    parity_heads: list[list[float]]

    @property
    def length(self) -> int:
        return int(self.same_parity.shape[1])

    @property
    def stages(self) -> float:
        """0 if one layer carries the first token's effect to the end; 1 if each carries it one position.

        It is the entropy of the layers' shares of the way. Idle layers have no share, so they do not count.
        """
        steps = -np.diff(self.same_parity.sum(axis=1))
        shares = steps[steps > 0] / steps[steps > 0].sum()
        return min(1.0, float((shares * np.log(1 / shares)).sum() / math.log(self.length - 1)))

    @property
    def parity_lead(self) -> float:
        """0 if parity travels with the rest of the state; near 1 if it is known everywhere first."""
        same, opposite = self.same_parity[1:, :-1], self.opposite_parity[1:, :-1]
        state = self.state_probe[1:]
        # Whatever holds the state holds its parity too, even where no linear probe can read it.
        parity = np.maximum(self.parity_probe[1:], state)
        return (_share(same - opposite, same) + _share(parity - state, 1 - state)) / 2

    def distance(self, other: "Signature") -> float:
        if self.length != other.length:
            raise RaspAnchorError(
                f"These signatures have lengths {self.length} and {other.length}. Measure all at one length."
            )
        return math.hypot(self.stages - other.stages, self.parity_lead - other.parity_lead)

    def classify(self, references: Mapping[str, "Signature"]) -> Classification:
        """The nearest reference, if the model is accurate and lies within `RADIUS` of it."""
        _check_references(references)
        measured = {name: self.distance(reference) for name, reference in references.items()}
        distances = dict(sorted(measured.items(), key=lambda item: item[1]))
        nearest = next(iter(distances))
        if self.accuracy < ACCURACY_GATE:
            return Classification("not-learned", distances)
        return Classification(nearest if distances[nearest] <= RADIUS else "unexplained", distances)

    def __repr__(self) -> str:
        traits = f"stages {self.stages:.2f}, parity lead {self.parity_lead:.2f}"
        return f"<Signature at length {self.length}: accuracy {self.accuracy:.2f}, {traits}>"


def signature(model: Model, program: Program, *, parity: Parity, length: int, seed: int = 0) -> Signature:
    """Measure how a model carries a running state, such as a product of permutations, through its layers.

    It patches and probes the model on uniform inputs. `Signature.classify` then says which of some known
    algorithms the result resembles.

    Args:
        model: A compiled or trained model whose output at each position is the state so far.
        program: The program that it should compute.
        parity: Any yes-or-no feature of a state. A token is odd if the state after it alone is.
        length: How many tokens the inputs have: 4 or more, and best a power of two.
        seed: Draws the inputs.

    Examples:
        >>> from rasp_anchor.programs.permutations import is_odd
        >>> task = ra.load_program("s3-associative", max_len=8)
        >>> found = ra.signature(task.compile(), task, parity=is_odd, length=8)
        >>> found.accuracy, round(found.stages, 2), found.parity_lead < 0.05
        (1.0, 0.49, True)

    Note:
        A signature shows resemblance, and tests no variable: `ra.compare` does that. Measure a trained model
        at its training length, and at well over its depth.
    """
    states = States(model, program, parity)
    rng = np.random.default_rng(seed)
    tokens = states.draw(rng, max(_INPUTS, _INPUTS_A_STATE * len(states.odd)), length)
    if length < _SHORTEST:
        raise RaspAnchorError(f"Algorithms look alike at length {length}. Give {_SHORTEST} or more.")
    labels = states.after(tokens)

    corrupted = np.hstack([states.draw(rng, len(tokens), 1), tokens[:, 1:]])
    answers = np.stack([labels[:, -1], states.after(corrupted)[:, -1]], axis=1)
    altered = answers[:, 0] != answers[:, 1]
    flipped = states.odd[answers[:, 0]] != states.odd[answers[:, 1]]

    def patch(kind: Bools, effect: str) -> Floats:
        rows = np.flatnonzero(kind)[:_PAIRS]
        if not len(rows):
            raise RaspAnchorError(
                f"No change of the first token {effect}, so there is nothing to patch. "
                "Give a program whose state depends on that token, and a `parity` that splits its states."
            )
        return prefix_patching(states.record(tokens[rows]), states.record(corrupted[rows]), answers[rows])

    same_parity = patch(altered & ~flipped, "alters the last state but not its parity")
    opposite_parity = patch(flipped, "alters the last state's parity")
    run = states.record(tokens).keep(*residual_sites(model))
    stream = np.stack([run[site] for site in residual_sites(model)])

    def probe(targets: Ints) -> Floats:
        """A probe's accuracy, scaled so that always guessing the commonest value gives 0."""
        guessing = np.array([np.bincount(column).max() for column in targets.T]) / len(targets)
        errors = 1 - probe_accuracy(stream, targets)
        above: Floats = np.clip(1 - errors / np.maximum(1 - guessing, 1e-9), 0, 1)
        return above

    each_token_alone = np.arange(len(program.vocabulary))[:, None]
    odd_tokens = states.odd[states.after(each_token_alone)[:, 0]]
    right = model.network.unembed(stream[-1]).argmax(axis=2) == labels
    return Signature(
        accuracy=float(right.mean(axis=0).min()),
        same_parity=same_parity,
        opposite_parity=opposite_parity,
        state_probe=probe(labels),
        parity_probe=probe(states.odd[labels].astype(np.intp)),
        parity_heads=parity_head_scores(states.record(tokens[:_INPUTS]), odd_tokens[tokens[:_INPUTS]]),
    )


def _share(part: Floats, whole: Floats) -> float:
    """Under one cell's worth is noise, so the whole counts as at least that."""
    return max(0.0, float(part.sum() / max(whole.sum(), 1)))


def _check_references(references: Mapping[str, Signature]) -> None:
    named = references if isinstance(references, Mapping) else {}
    if not named or not all(isinstance(reference, Signature) for reference in named.values()):
        raise RaspAnchorError('Give references by name: {"associative": ra.signature(compiled, ...), ...}.')
    for name, reference in named.items():
        if reference.accuracy < ACCURACY_GATE:
            raise RaspAnchorError(f"The reference {name!r} does not compute the program. Leave it out.")
    for (first, one), (second, other) in itertools.combinations(named.items(), 2):
        if one.distance(other) < _LEAST_GAP:
            raise RaspAnchorError(
                f"The references {first!r} and {second!r} look alike at length {one.length}. "
                "Measure at a power of two, or leave one out."
            )
