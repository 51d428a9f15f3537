"""What a state dict cannot say about its network, and how each answer turns into a `Design`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop import layouts
from rasp_anchor.interop.folding import Design, Rotation, folded
from rasp_anchor.interop.layouts import Layout
from rasp_anchor.language.values import Floats
from rasp_anchor.model.architecture import Activation, Array, count_blocks

OPEN = object()  # in place of an answer that neither the tensors nor the library's own code give
_TRANSFORMER_LENS = (layouts.HOOKED, layouts.BRIDGE)


@dataclass(frozen=True)
class Question:
    options: Sequence[Any]  # what a module is tried with
    answer: Any = OPEN


class StateDict:
    """Tensors in a layout that we know."""

    def __init__(self, layout: Layout, tensors: Mapping[str, Array]) -> None:
        self.layout = layout
        self.weights = layout.read(layout.place(tensors)[0], tensors)
        self.width = self.weights["W_E"].shape[-1]
        self._sines = self._ending(tensors, "attn.rotary_sin")
        self._cosines = self._ending(tensors, "attn.rotary_cos")
        self._masks = self._ending(tensors, "attn.mask")

    def questions(self) -> dict[str, Question]:
        """By the name of the argument of `from_torch` that answers each."""
        is_encoder = self.layout is layouts.ENCODER  # whose author chooses far more
        attention_outputs = self._ending(self.weights, "attn.W_O")
        questions = {
            "causal": Question((True, False), OPEN if attention_outputs else True),
            "activation": self._activation(),
            "heads": Question([None], None),
            "norm": self._norm(),
            "norm_first": Question((True, False), OPEN if is_encoder else True),
            "norm_epsilon": Question([1e-5], 1e-5),
            "positions": self._positions(),
            "scale_embeddings": Question((False, True), OPEN if is_encoder else False),
        }
        if attention_outputs and attention_outputs[0].ndim == 2:
            joined = len(attention_outputs[0])
            questions["heads"] = Question([heads for heads in range(1, joined + 1) if joined % heads == 0])
        return questions

    def folded(
        self, answers: Mapping[str, Any], max_len: int | None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        """The weights and the options for `from_weights`, under an answer to each question."""
        weights = dict(self.weights)
        if max_len is None and self._sines:
            max_len = len(self._sines[0])
        if answers["positions"] == "sinusoidal" and max_len:
            weights["W_pos"] = sinusoids(max_len, self.width)
        options = {
            name: answers[name] for name in ("causal", "activation", "norm", "norm_first", "norm_epsilon")
        }
        design = Design(
            options=options | {"max_len": max_len, "windows": self._windows()},
            heads=answers["heads"],
            embedding_scale=math.sqrt(self.width) if answers["scale_embeddings"] else 1.0,
            shortformer=answers["positions"] == "shortformer",
            rotation=self.rotation(),
            bias_after_gate=self.layout is layouts.HOOKED,
            final_norm=answers["norm"] != "none" and self.layout in _TRANSFORMER_LENS,
        )
        return folded(weights, design)

    def rotation(self) -> Rotation | None:
        """TransformerLens stores the sine and the cosine of each dimension's angle at each position."""
        if not self._sines:
            return None
        sines, cosines = self._sines[0], self._cosines[0]
        rates = np.arctan2(sines[1], cosines[1], dtype=float)
        same_in_each_layer = all(np.array_equal(other, sines) for other in self._sines)
        if not same_in_each_layer or not np.allclose(sines[1] ** 2 + cosines[1] ** 2, 1, atol=0.02):
            raise RaspAnchorError(
                "This model's rotary positions differ by layer, or scale its scores as YaRN does. "
                "Use a model with one plain rotation."
            )
        adjacent = np.array_equal(rates[::2], rates[1::2])
        rates = rates[::2] if adjacent else rates[: len(rates) // 2]
        base = float(f"{(rates[0] / rates[1]) ** len(rates):.4g}") if len(rates) > 1 else 10_000.0
        return Rotation(base, rates, adjacent)

    def _windows(self) -> list[int]:
        """A local layer's stored mask lets the last position see only some others."""
        seen = [(int(mask[-1].sum()), len(mask)) for mask in self._masks if mask.ndim == 2 and mask.size]
        if len(seen) != count_blocks(self.weights):
            return []
        return [visible if visible < length else 0 for visible, length in seen]

    def _activation(self) -> Question:
        if self._ending(self.weights, "mlp.ln.w"):
            return Question(["solu_ln"], "solu_ln")
        is_gated = self._ending(self.weights, "mlp.W_gate")
        options = [name for name in get_args(Activation) if name != "solu_ln" or not is_gated]
        return Question(options, OPEN if self._ending(self.weights, "mlp.W_in") else "relu")

    def _norm(self) -> Question:
        if self._ending(self.weights, "ln1.b"):
            if "ln_final.w" in self.weights and "ln_final.b" not in self.weights:
                raise RaspAnchorError(
                    "This model has LayerNorm in its blocks and RMSNorm at its end (final_rms). "
                    "Use a model with one kind of norm."
                )
            return Question(["layer"], "layer")
        if self._ending(
            self.weights, "ln1.w"
        ):  # nanoGPT's LayerNorm may lack a bias, and TransformerLens's not
            return Question(("layer", "rms"), "rms" if self.layout in _TRANSFORMER_LENS else "layer")
        # When TransformerLens folds a norm's gain into the weights, the norm itself stays. For LayerNorm it
        # also centres the matrices that read the stream, and RMSNorm comes with rotary positions or a gate.
        readers = self._ending(self.weights, "attn.W_Q")
        is_centred = any(np.abs(W.sum(axis=-2)).max() < 1e-3 * np.abs(W).sum(axis=-2).max() for W in readers)
        may_be_folded = is_centred or self._sines or self._ending(self.weights, "mlp.W_gate")
        has_none = self.layout in _TRANSFORMER_LENS and not may_be_folded
        return Question(("none", "layer", "rms"), "none" if has_none else OPEN)

    def _positions(self) -> Question:
        if self._sines:
            return Question(["rotary"], "rotary")
        if "W_pos" in self.weights:
            return Question(("learned", "shortformer"), "learned")
        return Question(("none", "sinusoidal"))

    @staticmethod
    def _ending(tensors: Mapping[str, Array], ending: str) -> list[Array]:
        return [tensor for name, tensor in tensors.items() if name.endswith(ending)]


def sinusoids(length: int, width: int) -> Array:
    """The positions of "Attention Is All You Need": sines in the even columns, and cosines in the odd."""
    columns = np.arange(width)
    angles: Floats = np.arange(length)[:, None] / 10_000 ** (2 * (columns // 2) / width)
    return np.where(columns % 2, np.cos(angles), np.sin(angles)).astype(np.float32)
