"""What an export tells its user: the code that loads it, and how it differs from the model."""

from dataclasses import dataclass

from rasp_anchor.interop.conventions import REFUSED
from rasp_anchor.interop.lexicon import Lexicon
from rasp_anchor.interop.uniform import ConvertedModel
from rasp_anchor.model.model import Model

BIDIRECTIONAL_SINCE = "5.4"  # the first transformers in which both GPT-2 and OPT obey `is_causal: false`

_LOAD_STOCK = """\
{import_torch}from transformers import AutoModelForCausalLM, AutoTokenizer

folder = {folder!r}
model = AutoModelForCausalLM.from_pretrained(folder)
tokenizer = AutoTokenizer.from_pretrained(folder)
logits = model(**tokenizer({text!r}, return_tensors="pt"){positions}).logits"""
_LOAD_NATIVE = """\
import json
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformer_lens.model_bridge import TransformerBridge

folder = {folder!r}
bridge = TransformerBridge.boot_native(json.loads(Path(folder, "config.json").read_text()))
bridge.load_state_dict(load_file(Path(folder, "model.safetensors")))
logits, cache = bridge.run_with_cache(torch.tensor([{ids}]){positions})"""
_LOAD_WRAPPED = """\
import torch
from transformer_lens.model_bridge import TransformerBridge

folder = {folder!r}
bridge = TransformerBridge.boot_transformers(folder, device="cpu"){repair}
logits, cache = bridge.run_with_cache(torch.tensor([{ids}]){positions})"""
_REPAIR_OPT = """
# TransformerLens 4.5 takes OPT's norms to come first: it adds a final one, and flattens each block's last.
bridge.original_model.model.decoder.final_layer_norm = None
for block in bridge.blocks:
    block.ln2.hook_in.hook_conversion = block.ln2.hook_out.hook_conversion = None"""

_NOTES_ON_EVERY_EXPORT = (
    "`ground_truth.json` says what each id and logit means. For a compiled model it also gives each "
    "variable's columns, each head's role and the circuit's edges.",
    "Layers, heads, neurons and columns keep their numbers. Any that only fill a layer are all zeros.",
)


@dataclass(frozen=True)
class LoadingInstructions:
    """The words that go with one export."""

    model: Model
    lexicon: Lexicon
    converted: ConvertedModel
    to: str
    is_native: bool  # whether it is TransformerLens's own model, and not a class of transformers
    has_guards: bool

    def readme(self) -> str:
        """The folder's README.md."""
        points = "".join(f"- {note}\n" for note in (*self.notes(), *_NOTES_ON_EVERY_EXPORT))
        return f"# A rasp_anchor model for {self.to}\n\n````python\n{self.code('.')}\n````\n\n{points}"

    def code(self, folder: str) -> str:
        """Python that loads the export from `folder`, and runs it on its first few tokens."""
        tokens = self.model.vocab[: min(3, self.model.max_len)]
        ids = self.model.encode(tokens)
        bos = int(self.lexicon.has_bos)
        positions = ""
        if self.model.architecture.position_ids:
            rows = [0] * bos + [bos] * len(tokens)  # every token has the position ID 0
            positions = f", position_ids=torch.tensor([{rows}])"

        if self.is_native:
            template = _LOAD_NATIVE
        elif self.to == "huggingface":
            template = _LOAD_STOCK
        else:
            template = _LOAD_WRAPPED
        return template.format(
            folder=folder,
            ids=ids,
            text=" ".join(self.lexicon.words[index] for index in ids[bos:]),
            positions=positions,
            import_torch="import torch\n" if positions else "",
            repair=_REPAIR_OPT if self._is_wrapped_opt else "",
        )

    def notes(self) -> list[str]:
        """What a user must know to get the model's answers from the export."""
        model = self.model
        notes = list(self.converted.notes)
        if model.readout.numerical:
            notes.append(self._number_note())
        if model.architecture.position_ids:
            notes.append(self._positions_note())
        if self.has_guards:
            notes.append(self._guards_note())
        elif model.circuit and model.circuit.assumptions:
            notes.append(
                "Nothing checks the program's assumptions here, and outputs mean nothing where one fails. "
                "ground_truth.json lists them."
            )
        if not model.causal and not self.is_native:
            notes.append(
                f"Attention is bidirectional, which needs transformers {BIDIRECTIONAL_SINCE} or later. Older "
                "releases would mask it, so the folder makes them raise an error."
            )
        if self._is_wrapped_opt:
            notes.append(
                "The residual stream between attention and the MLP is ln1.hook_out, not hook_resid_mid."
            )
        return notes

    @property
    def _is_wrapped_opt(self) -> bool:
        return self.to == "transformer-lens" and self.converted.config.get("model_type") == "opt"

    def _guards_note(self) -> str:
        where = "from the position that breaks it on" if self.model.causal else "at every position"
        logit = f" Its logit is the last, number {self.model.readout.width - 1}." if self.is_native else ""
        return (
            f"If an input breaks one of the program's assumptions, the answer is {REFUSED} {where}.{logit} "
            "ground_truth.json lists the heads, neurons and columns that were added to check them."
        )

    def _number_note(self) -> str:
        word = self.lexicon.words[self.lexicon.output_ids[0]]
        logit = "Logit 0" if self.is_native else f"The logit of the token {word}"
        unless = ", unless another output's logit is above 0.5" if self.model.readout.values else ""
        return (
            f"The output is a number. {logit} is that number{unless}. Centring the unembedding changes it, "
            "so give TransformerLens's enable_compatibility_mode center_unembed=False."
        )

    def _positions_note(self) -> str:
        tables = self.model.architecture.position_ids
        bos = int(self.lexicon.has_bos)
        if len(tables) == 1:
            row = f"ID + {bos}"
        else:
            row = f"(first ID + {bos}) * {tables[1] + bos} + second ID + {bos}"
        start = "0 for BOS, then " if bos else ""
        return f"The task assigns positions. Pass position_ids: {start}{row} for each token."
