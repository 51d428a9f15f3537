"""A stand-in for `tracr.compiler.compiling`, so that a tracr script runs on this package's weights."""

from collections.abc import Collection
from typing import Any

from tracr.rasp import rasp

from rasp_anchor.compiler.driver import compile
from rasp_anchor.language.origin import Expr, given_name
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
    """
    from rasp_anchor.interop.tracr_model import as_tracr  # late, since it imports jax

    for role, token in ("BOS", compiler_bos), ("PAD", compiler_pad):
        if any(token == known for known in vocab):  # a ValueError, as in tracr
            raise ValueError(f"The {role} token {token!r} is in the vocab. Remove it, or choose another.")
    if compiler_bos == compiler_pad:
        raise ValueError(f"BOS and PAD are both {compiler_bos!r}. Choose two different tokens.")

    # Scripts look for the output's columns by its label. Without a name, it may be folded into W_U.
    kept = program
    if isinstance(program, rasp.SOp) and program.children and not given_name(program):
        kept = program.named(program.label)
        kept.tracr_label = program.label
    model = compile(kept, vocab, max_seq_len, causal=causal)
    return as_tracr(model, kept, compiler_bos, compiler_pad)
