"""`compile`: the compiler's passes, in order."""

import gc
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from numbers import Integral
from typing import ParamSpec

from rasp_anchor.compiler.back.allocate import allocate, check_size, output_classes
from rasp_anchor.compiler.back.emit import emit
from rasp_anchor.compiler.back.labels import describe
from rasp_anchor.compiler.back.plan import plan_model, schedule
from rasp_anchor.compiler.back.stream import StreamWriter
from rasp_anchor.compiler.front.builder import Setting
from rasp_anchor.compiler.front.lower import lower
from rasp_anchor.compiler.spot_checks import check_numpy_tokens, refusal_warning
from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning, unknown
from rasp_anchor.language.limits import Limits, checked_limits
from rasp_anchor.language.origin import Expr, pick_of, walk
from rasp_anchor.language.values import Value, Vocabulary
from rasp_anchor.model.architecture import Architecture
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import NumberReadout, Readout

_P = ParamSpec("_P")
_TRACR_ARGUMENTS = ("max_seq_len", "compiler_bos", "compiler_pad", "mlp_exactness", "program")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Tables make many short-lived objects, and with JAX loaded a full collection outlasts compiling."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _refusing_tracr_arguments(function: Callable[_P, Model]) -> Callable[_P, Model]:
    """Python's own TypeError would not tell someone who comes from tracr where to go."""

    @wraps(function)
    def checked(*arguments: _P.args, **options: _P.kwargs) -> Model:
        for name in _TRACR_ARGUMENTS:
            if name in options:
                raise RaspAnchorError(
                    f"{name} is tracr's argument. Write ra.compile(expr, vocab, max_len), or run a tracr "
                    "script unchanged with `from rasp_anchor import compiling` (docs/switching.md)."
                )
        return function(*arguments, **options)

    return checked


@_refusing_tracr_arguments
@_collector_paused()
def compile(
    expr: Expr,
    vocab: Iterable[Value],
    max_len: int,
    *,
    causal: bool = False,
    layout: str = "readable",
    backend: str = "native",
    limits: Limits | None = None,
    position_ids: Sequence[int] = (),
) -> Model:
    """A transformer that computes `expr` on every input of 1 to `max_len` tokens from `vocab`.

    On each such input the model gives what tracr's interpreter gives, or its `run` raises and says why.

    Args:
        expr: the program, as a tracr S-op.
        vocab: the tokens that inputs may hold. The model adds BOS itself.
        max_len: the length of the longest input, without BOS.
        causal: whether each position sees only itself and earlier ones.
        layout: "readable" gives each named variable its own labelled columns and each selection its own head.
            "compact" makes the model as small as it can.
        backend: "native", or "tracr" for the weights of tracr's own compiler, faults included.
        limits: an `ra.Limits`, to allow larger tables or more parameters than usual.
        position_ids: for tasks that assign their own, how many IDs each of one or two tables has.

    Returns:
        A `Model`. Its `circuit` says what each column holds and what each head does.

    Raises:
        RaspAnchorError: if the program cannot be compiled. It names the expression, its line and a remedy.

    Examples:
        >>> previous = ra.shift(rasp.tokens).named("previous")
        >>> model = ra.compile(previous, vocab="abc", max_len=4, causal=True)
        >>> model.run(list("cab"))
        [None, 'c', 'a']
        >>> model.circuit.heads[0].describe()
        'shift by 1: tokens → previous'

    Note:
        The program's functions must be pure, since they are called while compiling and never when the model
        runs.

        An `Aggregate` that selects several positions on some inputs only is compiled as a copy. The model
        lists that in `circuit.assumptions`, and `run` raises on those inputs.

        The readable layout is quadratic in the vocabulary and the length. Use the compact one for large
        domains.
    """
    _check_arguments(max_len, layout, backend, position_ids)
    limits = checked_limits(limits)
    vocabulary = Vocabulary(vocab, limits)
    setting = Setting(
        vocab=vocabulary.tokens,
        max_len=int(max_len),
        causal=bool(causal),
        position_ids=tuple(map(int, position_ids)),
        readable=layout == "readable",
        limits=limits,
    )
    check_numpy_tokens(expr, vocabulary, setting.max_len, setting.causal)
    if backend == "tracr":
        if pick := next(filter(None, map(pick_of, walk(expr))), None):
            raise RaspAnchorError(f"tracr cannot compile ra.{pick.name}. Use the native back end.")
        from rasp_anchor.compiler.tracr_backend import compile_with_tracr

        return compile_with_tracr(expr, vocabulary, setting.max_len, setting.causal)

    graph = lower(expr, setting)
    plan = plan_model(graph, schedule(graph), setting)
    width = allocate(plan, setting)
    check_size(plan, setting, width)
    stream = StreamWriter(width, plan.slots, plan.outlets)
    weights = emit(plan, setting, stream)
    circuit = describe(plan, setting, stream)

    architecture = Architecture(
        max_len=setting.max_len, causal=setting.causal, position_ids=setting.position_ids
    )
    outputs = tuple(graph.output.values[code] for code in output_classes(plan))
    readout = Readout(outputs) if graph.number is None else NumberReadout(outputs)
    model = Model(weights, architecture, vocabulary, readout, circuit)

    for warning in [*graph.warnings, refusal_warning(model, expr)]:
        if warning:
            warnings.warn(warning, RaspAnchorWarning, stacklevel=4)
    return model


def _check_arguments(max_len: object, layout: str, backend: str, position_ids: Sequence[object]) -> None:
    def is_count(number: object) -> bool:
        return isinstance(number, Integral) and not isinstance(number, bool) and int(number) > 0

    if not is_count(max_len):
        raise RaspAnchorError(f"max_len is {max_len!r}. Give a whole number of tokens, 1 or more.")
    if layout not in ("readable", "compact"):
        raise unknown("layout", str(layout), ("readable", "compact"))
    if backend not in ("native", "tracr"):
        raise unknown("backend", str(backend), ("native", "tracr"))
    if (
        not isinstance(position_ids, Sequence)
        or len(position_ids) > 2
        or not all(map(is_count, position_ids))
    ):
        raise RaspAnchorError(
            f"position_ids is {position_ids!r}. Give the sizes of one or two tables: (200,)."
        )
    if backend == "tracr" and (layout != "readable" or position_ids):
        raise RaspAnchorError("tracr has no compact layout and no position IDs. Use the native back end.")
