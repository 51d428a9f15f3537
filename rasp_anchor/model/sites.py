"""The places in a forward pass that can be recorded or changed, public as `ra.sites`.

Layers, heads and positions count from 0, and -1 is the last. In every array, the positions are the second
axis from the end:

    resid_pre, resid_mid, resid_post, mlp   [inputs, positions, d_model]
    neurons                                 [inputs, positions, d_mlp]
    head, queries, keys, values             [inputs, positions, d_head]
    pattern                                 [inputs, positions, positions attended to]

Without an `index`, a site of attention stands for all the heads of its layer, along a second axis.

Examples:
    >>> run = ra.record(ra.load_program("identity").compile(), [[43, 3, 20, 89]])
    >>> run[ra.sites.pattern(1, 0)].shape, run[ra.sites.pattern(1)].shape
    ((1, 4, 4), (1, 1, 4, 4))
"""

from dataclasses import dataclass
from typing import Literal

__all__ = [
    "head",
    "keys",
    "mlp",
    "neurons",
    "pattern",
    "queries",
    "resid_mid",
    "resid_post",
    "resid_pre",
    "values",
]

# In the order in which a layer computes them.
Kind = Literal[
    "resid_pre",
    "attn.q",
    "attn.k",
    "attn.v",
    "attn.scores",
    "attn.pattern",
    "attn.z",
    "resid_mid",
    "mlp.hidden",
    "mlp_out",
    "resid_post",
]


@dataclass(frozen=True)
class Site:
    """One place in the forward pass. The functions of `ra.sites` make them.

    Examples:
        >>> site = ra.sites.head(1, 0)
        >>> site.layer, site.index, str(site)
        (1, 0, 'L1H0')
    """

    kind: Kind
    layer: int  # a negative layer or index counts from the end, until `Network.find` resolves it
    index: int | None = None  # one head of the layer

    @property
    def name(self) -> str:
        """What `Model.stages` calls the array that holds this site."""
        return "embed" if self == resid_pre(0) else f"{block(self.layer)}{self.kind}"

    @property
    def whole(self) -> "Site":
        """The same site, for all heads of the layer."""
        return self if self.index is None else Site(self.kind, self.layer)

    @property
    def in_attention(self) -> bool:
        return self.kind.startswith("attn.")

    @property
    def stage(self) -> int:
        """The last stage of the residual stream that is computed no later than this site."""
        if self.in_attention or self.kind == "resid_pre":
            return 2 * self.layer
        if self.kind == "resid_post":
            return 2 * self.layer + 2
        return 2 * self.layer + 1

    def __str__(self) -> str:
        if self.kind == "attn.z" and self.index is not None:
            return f"L{self.layer}H{self.index}"
        return self.name if self.index is None else f"{self.name}[{self.index}]"


def head(layer: int, index: int | None = None) -> Site:
    """The output `z` of head `index` in `layer`. The head adds `z @ W_O[index]` to the residual stream.

    Examples:
        >>> model = ra.compile(ra.shift(rasp.tokens), vocab="abc", max_len=3)
        >>> run = ra.record(model, [list("abc")])
        >>> written = run[ra.sites.head(0, 0)] @ model.weights["blocks.0.attn.W_O"][0]
        >>> np.allclose(run[ra.sites.resid_pre(0)] + written, run[ra.sites.resid_mid(0)])
        True
    """
    return Site("attn.z", layer, index)


def pattern(layer: int, index: int | None = None) -> Site:
    """The attention weights of head `index` in `layer`. What a row lacks of 1 is its weight on BOS.

    Examples:
        >>> model = ra.compile(ra.shift(rasp.tokens), vocab="abc", max_len=3)
        >>> run = ra.record(model, [list("abc")])
        >>> run[ra.sites.pattern(0, 0)][0].tolist()  # a row for each query; the first attends to BOS
        [[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    return Site("attn.pattern", layer, index)


def queries(layer: int, index: int | None = None) -> Site:
    """The queries of head `index` in `layer`, after any rotation by position.

    Examples:
        >>> model = ra.compile(ra.shift(rasp.tokens), vocab="abc", max_len=3)
        >>> run = ra.record(model, [list("abc")])
        >>> scores = run[ra.sites.queries(0, 0)][0] @ run[ra.sites.keys(0, 0)][0].T
        >>> scores[2].argmax().item()  # position 2 looks at position 1
        1
    """
    return Site("attn.q", layer, index)


def keys(layer: int, index: int | None = None) -> Site:
    """The keys of head `index` in `layer`, after any rotation by position.

    Examples:
        >>> model = ra.compile(ra.shift(rasp.tokens), vocab="abc", max_len=3)
        >>> run = ra.record(model, [list("abc")])
        >>> keys = ra.sites.keys(0, 0)
        >>> run.intervene(ra.Intervention(keys, to=run[keys][:, [1, 0, 2]])).outputs  # swap the first two
        [[None, 'b', 'a']]
    """
    return Site("attn.k", layer, index)


def values(layer: int, index: int | None = None) -> Site:
    """The values of head `index` in `layer`.

    Examples:
        >>> model = ra.compile(ra.shift(rasp.tokens), vocab="abc", max_len=3)
        >>> run = ra.record(model, [list("abc")])
        >>> source = ra.record(model, [list("ccc")])
        >>> run.intervene(ra.Intervention(ra.sites.values(0, 0), to=source)).outputs
        [[None, 'c', 'c']]
    """
    return Site("attn.v", layer, index)


def scores(layer: int, index: int | None = None) -> Site:
    """The scaled and masked scores of head `index` in `layer`, before the softmax."""
    return Site("attn.scores", layer, index)


def neurons(layer: int) -> Site:
    """The hidden units of the MLP in `layer`, after their activation function.

    Examples:
        >>> model = ra.compile(ra.histogram(rasp.tokens), vocab="abc", max_len=3)
        >>> run = ra.record(model, [list("aba")])
        >>> written = run[ra.sites.neurons(0)] @ model.weights["blocks.0.mlp.W_out"]
        >>> np.allclose(written + model.weights.get("blocks.0.mlp.b_out", 0), run[ra.sites.mlp(0)])
        True

    Note:
        A layer of a compiled model may have no MLP, and then has no such site.
    """
    return Site("mlp.hidden", layer)


def mlp(layer: int) -> Site:
    """What the MLP in `layer` adds to the residual stream.

    Examples:
        >>> model = ra.compile(ra.histogram(rasp.tokens), vocab="abc", max_len=3)
        >>> run = ra.record(model, [list("aba")])
        >>> np.allclose(run[ra.sites.resid_mid(0)] + run[ra.sites.mlp(0)], run[ra.sites.resid_post(0)])
        True

    Note:
        A layer of a compiled model may have no MLP, and then has no such site.
    """
    return Site("mlp_out", layer)


def resid_pre(layer: int) -> Site:
    """The residual stream as it enters `layer`. For layer 0, that is the embeddings.

    Examples:
        >>> model = ra.compile(ra.shift(rasp.tokens), vocab="abc", max_len=3)
        >>> run = ra.record(model, [list("abc")])
        >>> source = ra.record(model, [list("cba")])
        >>> run.intervene(ra.Intervention(ra.sites.resid_pre(0), to=source, at=0)).outputs
        [[None, 'c', 'b']]

    Note:
        After layer 0, it is the same site as `resid_post` of the layer before.
    """
    # One place has one site, and between two layers that is the end of the earlier one.
    return resid_post(layer - 1) if layer > 0 else Site("resid_pre", layer)


def resid_mid(layer: int) -> Site:
    """The residual stream between the attention and the MLP of `layer`.

    Examples:
        >>> model = ra.compile(ra.histogram(rasp.tokens), vocab="abc", max_len=3)
        >>> run = ra.record(model, [list("aba")])
        >>> source = ra.record(model, [list("ccc")])
        >>> run.intervene(ra.Intervention(ra.sites.resid_mid(0), to=source, at=-1)).outputs
        [[2, 1, 3]]

    Note:
        In a model with parallel blocks, such as Pythia, the MLP reads `resid_pre`, so a change here does not
        reach it.
    """
    return Site("resid_mid", layer)


def resid_post(layer: int) -> Site:
    """The residual stream as it leaves `layer`.

    Examples:
        >>> model = ra.compile(ra.shift(rasp.tokens), vocab="abc", max_len=3)
        >>> run = ra.record(model, [list("abc")])
        >>> final = run[ra.sites.resid_post(-1)]
        >>> np.allclose(final @ model.weights["W_U"] + model.weights.get("b_U", 0), run.logits)
        True

    Note:
        If a model has a final norm, this is the stream before it.
    """
    return Site("resid_post", layer)


def residual(stage: int) -> Site:
    """The residual stream at a stage: 0 after the embeddings, and one more after each sublayer."""
    layer, after_attention = divmod(stage, 2)
    return resid_mid(layer) if after_attention else resid_pre(layer)


def block(layer: int) -> str:
    """How the names of a layer's weights and sites begin."""
    return f"blocks.{layer}."
