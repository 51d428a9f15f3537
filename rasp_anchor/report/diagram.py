"""The data-flow diagram: a band for each step, a box for each variable."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean

from markupsafe import Markup

from rasp_anchor.model.circuit import Circuit, Variable
from rasp_anchor.report.labels import shorten
from rasp_anchor.report.page import CHARACTER_WIDTH, render
from rasp_anchor.report.trace import stage_title

# In pixels.
_ROW_HEIGHT = 46
_BOX_HEIGHT = 24
_BOX_PADDING = 20
_GAP = 14
_TITLE_MARGIN = 100  # on the left, for the names of the steps

_LONGEST_NAME = 22


@dataclass(eq=False)
class _Place:
    """A variable's box, or without a label the room that its line needs to pass through a row."""

    name: str
    row: int
    sources: list["_Place"] = field(default_factory=list)  # in the row above
    label: str | None = None
    x: float = 0  # of its centre

    @property
    def width(self) -> float:
        return 0 if self.label is None else len(self.label) * CHARACTER_WIDTH + _BOX_PADDING

    @property
    def left(self) -> float:
        return self.x - self.width / 2

    @property
    def right(self) -> float:
        return self.x + self.width / 2


def diagram(circuit: Circuit, *, interactive: bool = False) -> Markup:
    """The circuit as SVG. The boxes of an `interactive` one can be chosen, as on the explain page."""
    levels = _levels(circuit)
    places = _laid_out(levels)
    rows_of_stage = defaultdict(list)
    for row, level in enumerate(levels):
        rows_of_stage[level[0].written].append(row)
    left = min((place.left for place in places), default=0) - _TITLE_MARGIN
    right = max((place.right for place in places), default=0) + _GAP
    return render(
        "diagram.svg",
        slots=places,
        bands=[(stage, stage_title(stage), rows) for stage, rows in rows_of_stage.items()],
        outputs=circuit.output,
        left=round(left),
        width=round(right - left),
        row=_ROW_HEIGHT,
        box=_BOX_HEIGHT,
        rows=len(levels),
        interactive=interactive,
    )


def _levels(circuit: Circuit) -> list[list[Variable]]:
    """Each row's variables: by stage, and within a stage below those that they are computed from."""
    stages = {variable.name: variable.written for variable in circuit.variables}
    depths: dict[str, int] = {}  # within the stage
    for variable in sorted(circuit.variables, key=lambda variable: (variable.written, variable.node)):
        same_stage = [name for name in variable.reads if name in depths and stages[name] == variable.written]
        depths[variable.name] = 1 + max((depths[name] for name in same_stage), default=-1)
    levels = defaultdict(list)
    for variable in circuit.variables:
        levels[variable.written, depths[variable.name]].append(variable)
    return [levels[rank] for rank in sorted(levels)]


def _laid_out(levels: list[list[Variable]]) -> list[_Place]:
    """A box for each variable, and a place in each row that a line passes on its way to a later one."""
    places = []
    above: dict[str, _Place] = {}
    for number, level in enumerate(levels):
        later_variables = chain.from_iterable(levels[number + 1 :])
        read_later = {name for variable in later_variables for name in variable.reads}
        row = [_Place(name, number, [source]) for name, source in above.items() if name in read_later]
        for variable in level:
            sources = [above[name] for name in variable.reads if name in above]
            row.append(_Place(variable.name, number, sources, shorten(variable.name, _LONGEST_NAME)))
        _spread(row)
        places += row
        above = {place.name: place for place in row}
    return places


def _spread(row: list[_Place]) -> None:
    """Put each place under its sources, push overlapping ones apart, and centre the push."""
    wishes = {place: fmean(source.x for source in place.sources) if place.sources else 0 for place in row}
    clusters: list[list[_Place]] = []  # from left to right; the places in one touch each other
    for place in sorted(row, key=wishes.__getitem__):
        place.x = wishes[place]
        cluster = [place]
        while clusters and (overlap := clusters[-1][-1].right + _GAP - cluster[0].left) > 0.01:
            for pushed in cluster:
                pushed.x += overlap
            cluster = clusters.pop() + cluster
            drift = fmean(member.x - wishes[member] for member in cluster)
            for member in cluster:
                member.x -= drift
        clusters.append(cluster)
