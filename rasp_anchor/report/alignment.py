"""One picture of a verdict: the program's variables as a graph, laid over the model's layers and heads."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rasp_anchor.analysis.causal.records import VariableEvidence
from rasp_anchor.model import sites
from rasp_anchor.model.forward import Network
from rasp_anchor.report.drawings import BLUE, GREY, INK, ORANGE, Box, Curve, Diagram, Label
from rasp_anchor.report.labels import abridged

MEANING = (
    "Each row is a layer of the model, and each variable stands in the layer where it was tested. Arrows are "
    "the program's. A line joins a variable to its sites, and its number is the lesser of the agreements on "
    "changing and on reading it. A dashed line is a site that failed, or is undecided."
)
_ROW = 34  # pixels for each variable
_SITE = 38
_MARGIN = 62
_CHARACTER = 7.2
_LONGEST_NAME = 20


@dataclass
class _Band:
    title: str
    sites: dict[str, str]  # the name of each box's site, and its label
    others: Sequence[str] = ()  # the names of sites that have no box
    variables: list[VariableEvidence] = field(default_factory=list)

    def holds(self, site: str) -> bool:
        return site in self.sites or site in self.others


def alignment_diagram(
    title: str, network: Network, variables: Sequence[VariableEvidence], edges: Sequence[tuple[str, str]]
) -> Diagram:
    """`edges` say which of the `variables` feeds which."""
    bands = _bands(network, variables)
    sites_end = _MARGIN + _SITE * max(len(band.sites) for band in bands)
    left = sites_end + 78
    names = abridged((variable.name for variable in variables), _LONGEST_NAME)
    name_width = _CHARACTER * max(map(len, names.values()), default=8) + 16
    width = left + name_width + 52
    found_at = {site for variable in variables if variable.found for site in _sites_of(variable)}

    backdrop, boxes, labels, curves = [], [], [], []
    site_ends: dict[str, tuple[float, float]] = {}
    heights = {}
    top = 2.0
    for band in bands:
        # Variables stand below the sites, so that a line to them crosses no other site.
        below_sites = 22 if band.sites and band.variables else 0
        height = below_sites + _ROW * max(1, len(band.variables)) + 6
        backdrop.append(Box(0, top, width, height, "#eef1f5"))
        labels.append(Label(6, top + 20, band.title, GREY, "start"))
        for number, (site, text) in enumerate(band.sites.items()):
            x: float = _MARGIN + _SITE * number
            is_used = site in found_at
            boxes.append(Box(x, top + 8, _SITE - 4, 24, BLUE if is_used else "#ffffff", GREY))
            labels.append(Label(x + _SITE / 2 - 2, top + 20, text, "#ffffff" if is_used else GREY))
            site_ends[site] = x + _SITE / 2 - 2, top + 32
        site_ends |= dict.fromkeys(band.others, (sites_end, top + 20))
        for number, variable in enumerate(band.variables):
            heights[variable.name] = top + 20 + below_sites + _ROW * number
        top += height + 6

    for variable in variables:
        y = heights[variable.name]
        colour = BLUE if variable.found else ORANGE
        boxes.append(Box(left, y - 12, name_width, 24, "#e1eefa" if variable.found else "#ffffff", colour))
        labels.append(Label(left + name_width / 2, y, names[variable.name]))
        strength = _strength(variable)
        for site in _sites_of(variable):
            x, start = site_ends[site]
            points = [(x, start), (x, y), (x, y), (left, y)]
            curves.append(Curve(points, colour, 1 + 1.5 * (strength or 0), dashed=not variable.found))
        if strength is not None:
            labels.append(Label(left - 4, y - 9, f"{strength:.2f}", colour, "end"))

    right = left + name_width
    for source, target in edges:
        if source in heights and target in heights:
            start, end = heights[source] + 4, heights[target] - 4
            bulge = right + min(56, 22 + abs(end - start) / 5)
            curves.append(
                Curve([(right, start), (bulge, start), (bulge, end), (right + 1, end)], INK, 1, arrow=True)
            )
    return Diagram(title, width, top - 4, backdrop, curves, boxes, labels)


def _bands(network: Network, variables: Sequence[VariableEvidence]) -> list[_Band]:
    """Each variable goes with the last layer that it has a site in."""
    bands = [_Band("input", {}, ["embeddings"])]
    for layer in range(network.blocks):
        boxes = {str(head): f"H{head.index}" for head in network.heads if head.layer == layer}
        if network.neuron_count(layer):
            boxes[str(sites.mlp(layer))] = "MLP"
        bands.append(
            _Band(f"layer {layer}", boxes, [str(sites.resid_mid(layer)), str(sites.resid_post(layer))])
        )
    bands += [_Band("output", {}, ["logits"]), _Band("no site", {})]
    for variable in variables:
        holding = [band for band in bands if any(map(band.holds, _sites_of(variable)))]
        (holding or bands)[-1].variables.append(variable)
    return [band for band in bands if band.sites or band.variables]


def _sites_of(variable: VariableEvidence) -> list[str]:
    where = variable.site or variable.tried
    return where.split(" + ") if where else []


def _strength(variable: VariableEvidence) -> float | None:
    return min((share.value for share in (variable.change, variable.reading) if share), default=None)
