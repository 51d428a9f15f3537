"""A subspace of the residual stream that carries a variable, learned by gradient descent.

This is distributed alignment search. A patch takes the source's stream within the
subspace, and keeps the base's outside it. The subspace is trained to make the model give the program's answer
then.

A subspace can be found that steers a model by a signal which the model never makes. So the
variable must also be read from that same subspace, on inputs that no patch has touched.
"""

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.interchange import Interchange
from rasp_anchor.analysis.causal.patches import Patches
from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.gradients import ReaderGradients
from rasp_anchor.model.sites import Site

_STEPS = 80
_RATE = 0.05  # Adam's at the first step. It falls to 0
_MOMENTUM, _MEMORY = 0.8, 0.95
_TOKENS_AT_ONCE = 4096


class SubspaceInterchange(Interchange):
    """The new activations are the source's within a subspace. Its `basis` is [width, rank], orthonormal."""

    def __init__(self, model: TaskModel, patches: Patches, basis: Array) -> None:
        super().__init__(model, patches)
        self._source = model.record(patches.pairs.source)
        self.basis = basis

    def difference(self, site: Site) -> Array:
        """The source's activations less the base's, where they are patched."""
        return np.asarray((self._source[site] - self.base[site]) * self.patches.at[..., None])

    def change(self, site: Site) -> Array:
        return np.asarray(self.difference(site) @ self.basis @ self.basis.T)


def learned_basis(model: TaskModel, patches: Patches, site: Site, stage: int, rank: int) -> Array:
    """`site` is the residual stream at `stage`. The search starts where sources and bases differ most."""
    training = SubspaceInterchange(model, patches, np.zeros((0, 0), np.float32))
    differences = training.difference(site)
    training.basis = np.linalg.svd(differences[patches.at], full_matrices=False)[2][:rank].T

    mean = np.zeros_like(training.basis)
    power = 0.0
    for step in range(_STEPS):
        basis = training.basis
        pull = _stream_gradient(training, site, stage)[patches.at].T @ differences[patches.at]
        gradient = (pull + pull.T) @ basis
        gradient -= basis @ (basis.T @ gradient)  # a turn within the subspace changes nothing
        mean = _MOMENTUM * mean + (1 - _MOMENTUM) * gradient
        power = _MEMORY * power + (1 - _MEMORY) * float((gradient**2).mean())
        size = np.sqrt(power / (1 - _MEMORY ** (step + 1))) + 1e-30
        moved = basis + _RATE * (1 - step / _STEPS) * mean / size
        # The nearest orthonormal basis. QR would flip signs, which the momentum must not see.
        left, _, right = np.linalg.svd(moved, full_matrices=False)
        training.basis = (left @ right).astype(np.float32)
    return training.basis


def _stream_gradient(patched: SubspaceInterchange, site: Site, stage: int) -> Array:
    """[patches, length, width]: that of the log probability of the predicted answers."""
    model, patches = patched.model, patched.patches
    network = model.model.network
    bos = int(network.architecture.bos)
    stream = patched.base.with_bos(site).copy()
    stream[:, bos:] += patched.change(site)
    gradient = np.zeros_like(stream)
    for rows, length in patched.base.inputs.batches(_TOKENS_AT_ONCE):

        def slope(logits: Array, predicted: Ints = patches.predicted[rows]) -> Floats:
            # One less the probability, so that a patch which is followed already pulls no more.
            is_missed = 0.5 - 0.5 * np.tanh(model.log_odds(logits, predicted) / 2)
            return np.asarray(is_missed[:, None] * model.log_odds_slope(logits, predicted))

        some = stream[rows, : bos + length]
        gradients = ReaderGradients(network, some)
        gradient[rows, : bos + length] = gradients.add(some, patches.targets[rows, :length], slope, stage)
    return gradient[:, bos:]
