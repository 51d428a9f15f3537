"""A program as a causal model: its variables, what each reads, and its steps of attention."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tracr.rasp import rasp

from rasp_anchor.language.origin import Expr, given_name, origins, pick_of, walk
from rasp_anchor.model.circuit import Circuit, Head


@dataclass(frozen=True, eq=False)
class ProgramVariable:
    """One S-op. If attention computes it, `reads` are the values that it moves."""

    name: str
    expr: Expr
    reads: tuple["ProgramVariable", ...]
    keys: tuple["ProgramVariable", ...] = ()
    queries: tuple["ProgramVariable", ...] = ()
    head: Head | None = None  # the compiled head, unless the compiler needed none
    depth: int = 0  # how many rounds of attention it takes

    @property
    def by_attention(self) -> bool:
        return isinstance(self.expr, rasp.Aggregate | rasp.SelectorWidth)

    @property
    def named(self) -> bool:
        """Whether the author named it, and so claims that a model holds it."""
        return given_name(self.expr) is not None and not self.optional

    @property
    def optional(self) -> bool:
        """An underscore marks what RASP needs to say, but a trained model need not hold."""
        return self.name.startswith("_")

    @property
    def role(self) -> str:
        if self.head:
            return self.head.role
        if isinstance(self.expr, rasp.SelectorWidth):
            return "count"
        return "mean" if rasp.is_numerical(self.expr) else "lookup"

    @property
    def copies(self) -> bool:
        return self.by_attention and self.role not in ("mean", "count")

    def __repr__(self) -> str:
        return self.name


Variables = tuple[ProgramVariable, ...]


def variables_of(root: Expr, circuit: Circuit) -> Variables:
    """Every S-op under `root`, each after those that it reads. `circuit` is that of its compiled model."""
    names = origins(root)
    written_for = {variable.name: variable.origin.name for variable in circuit.variables}
    heads = {written_for[name]: head for head in circuit.heads for name in head.writes}
    found: dict[int, ProgramVariable] = {}
    for expr in walk(root):
        if not isinstance(expr, rasp.SOp):
            continue
        name = names[id(expr)].name
        reads = tuple(found[id(child)] for child in expr.children if isinstance(child, rasp.SOp))
        key_sops, query_sops = _keys_and_queries(expr)
        keys = tuple(found[id(sop)] for sop in key_sops)
        queries = tuple(found[id(sop)] for sop in query_sops)
        is_a_round = isinstance(expr, rasp.Aggregate | rasp.SelectorWidth) and not name.startswith("_")
        depth = is_a_round + max((other.depth for other in (*reads, *keys, *queries)), default=0)
        found[id(expr)] = ProgramVariable(name, expr, reads, keys, queries, heads.get(name), depth)
    return tuple(found.values())


def _keys_and_queries(expr: Expr) -> tuple[list[Expr], list[Expr]]:
    """The S-ops that an S-op's selector reads. What a pick goes by is a key."""
    keys = []
    queries = []
    pending = [child for child in expr.children if isinstance(child, rasp.Selector)]
    while pending:
        selector = pending.pop()
        if isinstance(selector, rasp.Select):
            keys.append(selector.keys)
            queries.append(selector.queries)
        elif pick := pick_of(selector):
            keys.append(pick.by)
            pending.append(pick.among)
        else:
            pending += selector.children
    return keys, queries


def steps_of(variables: Sequence[ProgramVariable]) -> list[Variables]:
    """A step is the heads that have equally many heads before them. One trained head may do all its work."""
    by_depth = defaultdict(list)
    for variable in variables:
        if variable.by_attention and not variable.optional:
            by_depth[variable.depth].append(variable)
    return [tuple(by_depth[depth]) for depth in sorted(by_depth)]


def name_of(variables: Variables) -> str:
    return " + ".join(variable.name for variable in variables)
