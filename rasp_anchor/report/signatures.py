"""Pictures of state-tracking signatures: their grids side by side, and a map of their two traits."""

import base64
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from markupsafe import Markup

from rasp_anchor import display
from rasp_anchor.analysis.state_tracking.signatures import ACCURACY_GATE, RADIUS, Signature
from rasp_anchor.report.drawings import HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.figures import saved
from rasp_anchor.report.findings import Table
from rasp_anchor.report.heat_maps import draw_cells

_GRIDS = {
    "same_parity": "Patching,\nsame parity",
    "opposite_parity": "Patching,\nopposite parity",
    "state_probe": "State probe",
    "parity_probe": "Parity probe",
}
_STYLES = (("#0b4f8a", "o"), ("#b85c00", "s"), ("#007a5a", "D"), ("#a8457f", "^"))


def grids_figure(signatures: Mapping[str, Signature]) -> Any:
    """A matplotlib figure with one row of heat maps for each model."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure((10, 1.0 + 1.2 * len(signatures)), dpi=100, layout="constrained")
    panels = figure.subplots(len(signatures), len(_GRIDS), squeeze=False, sharey="row")
    for row, (name, signature) in zip(panels, signatures.items(), strict=True):
        for axes, grid in zip(row, _grids(signature), strict=True):
            image = draw_cells(axes, grid)
            tokens = [2**power for power in range(signature.length.bit_length())]
            axes.set_xticks([token - 1 for token in tokens], tokens)
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.tick_params(labelsize=8, length=2)
        row[0].set_ylabel("layer", fontsize=8)
        place = {"xycoords": "axes fraction", "ha": "right", "va": "center", "parse_math": False}
        row[0].annotate(name, (-0.25, 0.5), fontsize=10, **place)
    for top, bottom, title in zip(panels[0], panels[-1], _GRIDS.values(), strict=True):
        top.set_title(title, fontsize=10, fontweight="bold")
        bottom.set_xlabel("token", fontsize=9)
    figure.colorbar(
        image, ax=panels, aspect=8 * len(signatures), pad=0.015, label="share restored, or probe accuracy"
    ).ax.tick_params(labelsize=8)
    return figure


def traits_figure(references: Mapping[str, Signature], groups: Mapping[str, Sequence[Signature]]) -> Any:
    """A matplotlib figure with a circle round each reference, and a mark for each model of each group."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Circle

    figure = Figure((7.6, 4.8), dpi=100, layout="constrained")
    axes = figure.add_subplot(aspect="equal", xlim=(-0.27, 1.27), ylim=(-0.13, 1.12))
    for name, reference in references.items():
        centre = reference.stages, reference.parity_lead
        axes.add_patch(Circle(centre, RADIUS, color="#566170", alpha=0.1, linewidth=0))
        axes.plot(*centre, "+", color="black", markersize=10)
        axes.text(centre[0], centre[1] - 0.08, name, ha="center", fontsize=9, parse_math=False)
    for (name, group), (colour, marker) in zip(groups.items(), cycle(_STYLES)):
        points = [member.stages for member in group], [member.parity_lead for member in group]
        fills = [colour if member.accuracy >= ACCURACY_GATE else "none" for member in group]
        axes.scatter(*points, edgecolors=colour, facecolors=fills, marker=marker)
        axes.scatter([], [], color=colour, marker=marker, label=name)
    axes.scatter([], [], edgecolors="#566170", facecolors="none", label=f"hollow: under {ACCURACY_GATE:.0%}")
    axes.set(xlabel="stages", ylabel="parity lead", xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
    axes.spines[["top", "right"]].set_visible(False)
    for label in axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(0.72, 1), fontsize=9).texts:
        label.set_parse_math(False)
    return figure


def fragment(signature: Signature) -> str:
    """A signature in a notebook."""
    traits = f"stages {signature.stages:.2f}\nparity lead {signature.parity_lead:.2f}"
    picture = saved(grids_figure({f"accuracy {signature.accuracy:.2f}\n{traits}": signature}), "png")
    return str(
        Markup('<img alt="{}" src="data:image/png;base64,{}">').format(
            traits, base64.b64encode(picture).decode()
        )
    )


def _grids(signature: Signature) -> list[HeatMap]:
    tokens = range(1, signature.length + 1)
    maps = []
    for field, title in _GRIDS.items():
        grid = getattr(signature, field)
        scale = "probe accuracy" if "probe" in field else "share restored"
        maps.append(
            HeatMap(title.replace("\n", " "), grid, range(len(grid)), tokens, "layer", "token", scale)
        )
    return maps


@display.exhibits.register
def exhibits_of(signature: Signature) -> Exhibits:
    traits = [[signature.accuracy, signature.stages, signature.parity_lead]]
    return Exhibits(
        [
            HeatMaps("Signature", _grids(signature)),
            Table("Traits", ["accuracy", "stages", "parity lead"], traits),
        ]
    )
