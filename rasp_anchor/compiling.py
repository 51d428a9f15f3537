"""A stand-in for `tracr.compiler.compiling`, so that a tracr script runs on this package's weights.

Examples:
    >>> from rasp_anchor import compiling  # in place of: from tracr.compiler import compiling
    >>> model = compiling.compile_rasp_to_model(rasp.tokens + 1, {1, 2}, 3, compiler_bos="BOS")
    >>> model.apply(["BOS", 1, 2]).decoded
    ['BOS', 2, 3]

Note:
    It imports JAX, as tracr does. `ra.compile` does not.
"""

import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tracr.rasp import rasp

from rasp_anchor.compiler.driver import compile
from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.language.origin import Expr, given_name, pick_of, walk
from rasp_anchor.language.values import Value

COMPILER_BOS = "compiler_bos"
COMPILER_PAD = "compiler_pad"


def compile_rasp_to_model(
    program: Expr,
    vocab: Collection[Value],
    max_seq_len: int,
    causal: bool = False,
    compiler_bos: str = COMPILER_BOS,
    compiler_pad: str = COMPILER_PAD,
    mlp_exactness: int = 100,
) -> Any:
    """Compile as `ra.compile` does, with tracr's arguments and tracr's result.

    Args:
        program: a tracr S-op.
        vocab: the tokens that inputs may hold.
        max_seq_len: the length of the longest input, without BOS.
        causal: whether each position sees only itself and earlier ones.
        compiler_bos: the token that starts every input. It must not be in `vocab`.
        compiler_pad: the token that may fill the end of an input. It must not be in `vocab`.
        mlp_exactness: ignored, since these MLPs are exact.

    Returns:
        A tracr `AssembledTransformerModel`, with Haiku parameters. Its `apply` raises a `RaspAnchorError` on
        an input that breaks one of the model's assumptions, and its `compiled` is the `ra.Model`.

    Examples:
        >>> from tracr.compiler import lib
        >>> reverse = lib.make_reverse(rasp.tokens)
        >>> model = ra.compiling.compile_rasp_to_model(reverse, {1, 2, 3}, 5, compiler_bos="BOS")
        >>> model.apply(["BOS", 1, 2, 3]).decoded
        ['BOS', 3, 2, 1]
        >>> model.compiled.run([1, 2, 3])
        [3, 2, 1]

    Note:
        The model usually has fewer layers and columns than tracr's, so find a column by its label. Its biases
        are not all zero. `forward` does not check the assumptions.
    """
    from rasp_anchor.interop.tracr_model import as_tracr, has_number_column  # late, since it imports jax

    for role, token in ("BOS", compiler_bos), ("PAD", compiler_pad):
        if any(token == known for known in vocab):  # a ValueError, as in tracr
            raise ValueError(f"The {role} token {token!r} is in the vocab. Remove it, or choose another.")
    if compiler_bos == compiler_pad:
        raise ValueError(f"BOS and PAD are both {compiler_bos!r}. Choose two different tokens.")

    # Scripts look for columns by their labels. Without a name, the output may be folded into W_U.
    kept = _with_names(program, lambda expr: expr is program)
    compiled = source = compile(kept, vocab, max_seq_len, causal=causal)

    # A numerical map is folded into its readers too. Naming it changes the graph, so `compiled` stays as it
    # is, and can be proved against the caller's program.
    def is_folded(expr: Expr) -> bool:
        is_map = isinstance(expr, rasp.Map | rasp.SequenceMap)
        return is_map and has_number_column(expr) and not given_name(expr)

    if any(map(is_folded, walk(kept))):
        unfolded = _with_names(kept, is_folded)
        # Any warning was just given. If a column of its own is too coarse for a number, it stays folded.
        with warnings.catch_warnings(action="ignore", category=RaspAnchorWarning), suppress(RaspAnchorError):
            source, kept = compile(unfolded, vocab, max_seq_len, causal=causal), unfolded
    return as_tracr(source, kept, compiler_bos, compiler_pad, compiled=compiled)


def _with_names(program: Expr, needs_name: Callable[[Expr], bool]) -> Expr:
    """A copy of the program in which these S-ops have names, and all keep their labels as `tracr_label`."""
    copies: dict[int, Expr] = {}
    for expr in walk(program, lambda expr: list(expr.children)):
        if not expr.children:
            copies[id(expr)] = expr
            continue
        label = getattr(expr, "tracr_label", expr.label)
        duplicate = expr.named(label) if needs_name(expr) and not given_name(expr) else expr.copy()
        if pick := pick_of(expr):
            new_pick = replace(pick, among=copies[id(pick.among)], by=copies[id(pick.by)])
            duplicate = duplicate.annotated(pick=new_pick)
        operands = {name: copies[id(held)] for name, held in vars(expr).items() if id(held) in copies}
        vars(duplicate).update(operands, tracr_label=label)
        copies[id(expr)] = duplicate
    return copies[id(program)]
