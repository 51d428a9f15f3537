"""Small PyTorch models, written as researchers write theirs."""

import math

import torch
from torch import nn
from torch.nn import functional


def randomised(module, seed=0):
    torch.manual_seed(seed)
    for name, parameter in module.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith(("weight", ".w"))
        nn.init.normal_(parameter, mean=float(is_gain), std=0.3)
    return module


def named(**parts):
    return nn.ModuleDict(parts)


class GPT(nn.Module):
    """With nanoGPT's names, and its habit of giving only the last logits unless there are targets."""

    def __init__(self, heads=2, layers=2, bias=True, approximate="none", causal=True, width=12):
        super().__init__()
        self.split, self.approximate, self.causal = heads, approximate, causal

        def block():
            return named(
                ln_1=nn.LayerNorm(width, bias=bias),
                attn=named(c_attn=nn.Linear(width, 3 * width, bias), c_proj=nn.Linear(width, width, bias)),
                ln_2=nn.LayerNorm(width, bias=bias),
                mlp=named(c_fc=nn.Linear(width, 20, bias), c_proj=nn.Linear(20, width, bias)),
            )

        self.transformer = named(
            wte=nn.Embedding(11, width),
            wpe=nn.Embedding(8, width),
            h=nn.ModuleList(block() for _ in range(layers)),
            ln_f=nn.LayerNorm(width, bias=bias),
        )
        self.drop = nn.Dropout(0.5)
        self.lm_head = nn.Linear(width, 11, bias=False)
        self.lm_head.weight = self.transformer.wte.weight

    def forward(self, ids, targets=None):
        parts = self.transformer
        x = self.drop(parts.wte(ids) + parts.wpe.weight[: ids.shape[1]])
        for block in parts.h:
            q, k, v = (
                block.attn.c_attn(block.ln_1(x)).unflatten(2, (3, self.split, -1)).permute(2, 0, 3, 1, 4)
            )
            z = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
            x = x + block.attn.c_proj(z.transpose(1, 2).flatten(2))
            hidden = functional.gelu(block.mlp.c_fc(block.ln_2(x)), approximate=self.approximate)
            x = x + block.mlp.c_proj(hidden)
        logits = self.lm_head(parts.ln_f(x))
        return (logits[:, -1:] if targets is None else logits), None


class EarlyGPT(nn.Module):
    """With the names of the first minGPT, which Othello-GPT has."""

    def __init__(self, width=12):
        super().__init__()
        self.tok_emb = nn.Embedding(11, width)
        self.pos_emb = nn.Parameter(torch.zeros(1, 8, width))
        attention = named(**{name: nn.Linear(width, width) for name in ("key", "query", "value", "proj")})
        attention.register_buffer("mask", torch.ones(8, 8).tril()[None, None])
        mlp = nn.Sequential(nn.Linear(width, 20), nn.GELU(), nn.Linear(20, width))
        block = named(ln1=nn.LayerNorm(width), ln2=nn.LayerNorm(width), attn=attention, mlp=mlp)
        self.blocks = nn.ModuleList([block])
        self.ln_f = nn.LayerNorm(width)
        self.head = nn.Linear(width, 11, bias=False)

    def forward(self, ids):
        x = self.tok_emb(ids) + self.pos_emb[:, : ids.shape[1]]
        for block in self.blocks:
            read = block.ln1(x)
            q, k, v = (
                block.attn[n](read).unflatten(2, (3, -1)).transpose(1, 2) for n in ("query", "key", "value")
            )
            z = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + block.attn.proj(z.transpose(1, 2).flatten(2))
            x = x + block.mlp(block.ln2(x))
        return self.head(self.ln_f(x))


class Encoder(nn.Module):
    """Around `nn.TransformerEncoder`, with each choice that tutorials make."""

    def __init__(
        self,
        *,
        causal,
        positions,
        scaled,
        batch_first,
        ending,
        final_norm,
        heads,
        layers=2,
        classes=11,
        **layer,
    ):
        super().__init__()
        self.masks, self.scale, self.ending = causal, math.sqrt(12) if scaled else 1, ending
        self.batch_first = batch_first
        self.embedding = nn.Embedding(11, 12)
        if positions == "learned":
            self.pos_embedding = nn.Embedding(8, 12)
        else:
            angles = torch.arange(8)[:, None] * 10_000 ** (-torch.arange(0, 12, 2) / 12)
            table = torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
            self.pos_encoder = nn.Module()
            self.pos_encoder.register_buffer("pe", table[:, None], persistent=positions == "stored")
        block = nn.TransformerEncoderLayer(12, heads, 20, batch_first=batch_first, **layer)
        norm = nn.LayerNorm(12, block.norm1.eps, bias=layer.get("bias", True)) if final_norm else None
        self.transformer_encoder = nn.TransformerEncoder(block, layers, norm, enable_nested_tensor=False)
        self.fc_out = nn.Linear(12, classes)

    def forward(self, ids):
        x = self.embedding(ids if self.batch_first else ids.T) * self.scale
        length = x.shape[1]
        table = self.pos_embedding.weight if hasattr(self, "pos_embedding") else self.pos_encoder.pe[:, 0]
        x = x + table[:length]
        mask = nn.Transformer.generate_square_subsequent_mask(length) if self.masks else None
        logits = self.fc_out(self.transformer_encoder(x if self.batch_first else x.transpose(0, 1), mask))
        axis = int(self.batch_first)
        endings = {
            "all": lambda: logits,
            "log": lambda: logits.log_softmax(-1),
            "last": lambda: logits.select(axis, -1),
            "first": lambda: logits.select(axis, 0),
            "mean": lambda: logits.mean(axis),
        }
        return endings[self.ending]()
