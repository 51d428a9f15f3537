"""Running a PyTorch module beside its copy. A module can do more than its weights and its config say."""

import inspect
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning, import_extra
from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model.forward import Network

_SHORT_BATCH = (4, 128)  # inputs and positions
_LARGEST_ARRAY = 2**26  # entries in the scores or the logits of the long input that is checked


class Original:
    """A module that takes token ids and gives logits, at every position or at one."""

    def __init__(self, module: Any, ids: int, length: int) -> None:
        """`ids` is how many rows its embedding has, and `length` that of an input which it takes."""
        self._module = module
        self._ids = ids
        self._positions_first = False
        self._positions_first = self._takes_positions_first(self.draw(2, length))

    def draw(self, count: int, length: int) -> Ints:
        return np.random.default_rng(0).integers(self._ids, size=(count, length))

    def logits(self, ids: Ints) -> Floats:
        """[inputs, positions or 1, outputs], for ids as [inputs, positions]."""
        try:
            logits = self._call(ids.T if self._positions_first else ids)
        except Exception as error:  # whatever the user's code raises
            raise RaspAnchorError(
                f"The module cannot be run on token ids alone ({type(error).__name__}: {error}). Wrap it in "
                "one that can, or give its state_dict() and state its settings."
            ) from error
        if logits.ndim == 2:
            return logits[:, None]
        return logits.swapaxes(0, 1) if self._positions_first else logits

    def check(self, network: Network, causes: str) -> None:
        """Compare on a few short inputs, and on one as long as the copy takes or as memory allows.

        `causes` ends the error, with what the module may have that the copy lacks.
        """
        longest = network.architecture.max_len
        heads = max([1, *map(network.head_count, range(network.blocks))])
        fits_scores = math.isqrt(_LARGEST_ARRAY // heads)
        fits_logits = _LARGEST_ARRAY // network.weights["W_U"].shape[1]
        long_length = min(longest, fits_scores, fits_logits)
        short_inputs, short_length = _SHORT_BATCH

        for ids in self.draw(short_inputs, min(short_length, long_length)), self.draw(1, long_length):
            gaps = gaps_between(network, ids, self.logits(ids))
            if not (gaps <= 1).all():
                where = f", from position {(~(gaps <= 1)).argmax()} on" if len(gaps) > 1 else ""
                raise RaspAnchorError(f"The copy's logits differ from the original's{where}. {causes}")
        if long_length < longest:
            message = f"The copy takes {longest:,} positions, and was checked on {long_length:,}."
            warnings.warn(message, RaspAnchorWarning, stacklevel=3)

    def _takes_positions_first(self, ids: Ints) -> bool:
        """PyTorch's layers do by default. Then what we take for one input changes the other's logits."""
        changed = ids.copy()
        changed[0] = (ids[0] + 1) % self._ids
        try:
            before, after = self._call(ids), self._call(changed)
        except Exception:  # if it fails the other way round too, `logits` says so
            return True
        return len(before) != len(ids) or not np.allclose(before[1], after[1], rtol=1e-6, atol=1e-6)

    def _call(self, ids: Ints) -> Floats:
        torch = import_extra("torch", "torch")
        module = self._module
        tensor = torch.tensor(np.ascontiguousarray(ids), device=next(module.parameters()).device)
        # Without targets, nanoGPT gives the logits of the last position alone.
        targets = {"targets": tensor} if "targets" in inspect.signature(module.forward).parameters else {}
        modes = {part: part.training for part in module.modules()}
        try:
            module.eval()
            with torch.no_grad():
                output = module(tensor, **targets)
        finally:
            for part, mode in modes.items():
                part.training = mode
        if isinstance(output, Mapping):
            output = output["logits"]
        if isinstance(output, tuple | list):
            output = output[0]
        return np.asarray(output.float().cpu().numpy())


def gaps_between(network: Network, ids: Ints, theirs: Floats) -> Floats:
    """At each position of `theirs`, the largest difference from the copy's logits, in tolerances.

    The tolerance follows how far the winning logits move, so that no huge constant logit can widen it.
    """
    from scipy.special import log_softmax, logsumexp  # late, since running a model needs no SciPy

    with np.errstate(all="ignore"):
        ours: Floats = network.unembed(network.forward(ids))
    if theirs.shape not in (ours.shape, ours[:, :1].shape):
        return np.array([np.inf])
    if theirs.shape[-1] > 1 and np.allclose(logsumexp(theirs, axis=-1), 0, atol=1e-4):
        ours = log_softmax(ours, axis=-1)  # as the module ends
    winners = np.unique(theirs.argmax(axis=-1))
    movement = np.ptp(ours if theirs.shape != ours.shape else theirs, axis=(0, 1))[winners].max()
    tolerance = 1e-3 * movement + 1e-5 * (1 + np.abs(theirs))
    gaps = np.nan_to_num(np.abs(ours - theirs) / tolerance, nan=np.inf).max(axis=(0, 2))
    if theirs.shape == ours.shape:
        return np.asarray(gaps)
    return np.array([min(gaps[0], gaps[-1])])  # a classifier reads its first or its last position
