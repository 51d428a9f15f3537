"""Weights that training keeps equal. The trained model holds each as an ordinary weight of its own."""

from collections.abc import Collection

from rasp_anchor.model import sites


def tied_weights(names: Collection[str], tied_layers: bool, shared_positions: bool) -> dict[str, str]:
    """For each weight that is a copy, the name of its original."""
    ties = {}
    if shared_positions and "W_pos2" in names:
        ties["W_pos2"] = "W_pos"
    first_block = sites.block(0)
    originals = [name for name in names if tied_layers and name.startswith(first_block)]
    for original in originals:
        layer = 1
        while (copy := sites.block(layer) + original.removeprefix(first_block)) in names:
            ties[copy] = original
            layer += 1
    return ties
